"""Device memory as JSON."""

from __future__ import annotations

from xlalog.model.memory import Memory, PeakMemory
from xlalog.report.json_report.places import Object, frame_json, frames_json, located


def peak_memory_json(peak: PeakMemory) -> Object:
    return {
        "graph_hash": peak.graph,
        "bytes": peak.bytes,
        "estimated": peak.estimated,
        "basis": peak.basis,
        "lines": [
            {
                **located(line.location),
                "bytes": line.bytes,
                "backward": line.backward,
                "library_frame": frame_json(line.library_frame),
                "source": line.source,
            }
            for line in peak.lines
        ],
        "parts": [{"name": name, "bytes": size} for name, size in peak.parts],
        "curve": peak.curve,
    }


def memory_json(memory: Memory) -> Object:
    return {
        "phase": memory.phase,
        "space": memory.space,
        "needed_bytes": memory.needed,
        "available_bytes": memory.available,
        "breakdown": [{"name": name, "bytes": size} for name, size in memory.breakdown],
        "allocations": [
            {
                "bytes": allocation.size,
                "unpadded_bytes": allocation.unpadded,
                "shape": allocation.shape,
                "label": allocation.label,
                "frames": frames_json(allocation.frames),
            }
            for allocation in memory.allocations
        ],
    }
