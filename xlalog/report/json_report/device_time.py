"""Where the device's time goes, as JSON."""

from __future__ import annotations

from xlalog.model.device_time import DeviceLine, DeviceOp, DeviceTime
from xlalog.report.json_report.places import Object


def device_time_json(time: DeviceTime) -> Object:
    chip = time.chip
    return {
        "seconds": time.seconds,
        "steps": time.steps,
        "devices": time.devices,
        "collective_seconds": time.collective_seconds,
        "chip": chip and {"name": chip.name, "peak_flops": chip.flops, "peak_bytes": chip.bytes},
        "ops": [{"name": op.name, **_entry(op), "collective": op.is_collective} for op in time.ops],
        "lines": [{**_entry(line), "source": line.source} for line in time.lines],
    }


def _entry(entry: DeviceOp | DeviceLine) -> Object:
    place = entry.location
    return {
        "file": place and place.file,
        "line": place and place.line,
        "seconds": entry.work.seconds,
        "backward": entry.backward,
        "made_of": entry.made_of,
        "peak_share": entry.work.peak_share,
        "bound": entry.work.bound,
    }
