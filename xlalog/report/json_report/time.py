"""Where the time goes, as JSON."""

from __future__ import annotations

from xlalog.model.step_time import Parts, StepTime
from xlalog.report.json_report.places import Object, located


def time_json(time: StepTime) -> Object:
    slow = time.straggler
    return {
        "steps": time.steps,
        "step_seconds": time.step_seconds,
        "device_seconds": time.device_seconds,
        "parts": _parts(time.parts),
        "lines": [
            {**located(line.location), "seconds": line.seconds, "source": line.source}
            for line in time.lines
        ],
        "bars": [
            {"first_step": bar.first, "steps": bar.steps, "parts": _parts(bar.parts)}
            for bar in time.bars
        ],
        "straggler": slow and {"rank": slow.rank, "part": slow.part, "seconds": slow.seconds},
    }


def _parts(parts: Parts) -> Object:
    return {
        "input": parts.input,
        "host": parts.host,
        "upload": parts.upload,
        "compile": parts.compile,
        "device": parts.device,
        "capture": parts.capture,
    }
