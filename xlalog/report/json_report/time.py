"""Where the time goes, as JSON."""

from __future__ import annotations

from xlalog.model.step_time import Parts, RunTime, StepTime, TimedLine
from xlalog.report.json_report.places import Object, located


def time_json(time: StepTime) -> Object:
    slow = time.straggler
    return {
        "steps": time.steps,
        "step_seconds": time.step_seconds,
        "device_seconds": time.device_seconds,
        "parts": _parts(time.parts),
        "lines": [_line(line) for line in time.lines],
        "library_lines": [_line(line) for line in time.library_lines],
        "uploaded_bytes": time.uploaded_bytes,
        "bars": [
            {"first_step": bar.first, "steps": bar.steps, "parts": _parts(bar.parts)}
            for bar in time.bars
        ],
        "straggler": slow and {"rank": slow.rank, "part": slow.part, "seconds": slow.seconds},
    }


def run_time_json(time: RunTime) -> Object:
    return {
        "seconds": time.seconds,
        "phases": [
            {
                "name": phase.name,
                "file": phase.location and phase.location.file,
                "line": phase.location and phase.location.line,
                "source": phase.source,
                "seconds": phase.seconds,
            }
            for phase in time.phases
        ],
        "noise": time.noise,
    }


def _line(line: TimedLine) -> Object:
    return {**located(line.location), "seconds": line.seconds, "source": line.source}


def _parts(parts: Parts) -> Object:
    return {
        "input": parts.input,
        "host": parts.host,
        "upload": parts.upload,
        "compile": parts.compile,
        "device": parts.device,
        "capture": parts.capture,
    }
