"""What `--numbers` saw, as JSON."""

from __future__ import annotations

from xlalog.model.numbers import Values
from xlalog.report.json_report.places import Object


def values_json(values: Values) -> Object:
    """A `value` of None was not finite."""
    points = {curve.name: curve.points for curve in values.curves}
    return {
        "went_wrong": values.went_wrong,
        "loss": [{"step": step, "value": value} for step, value in points.get("loss", ())],
        "gradient_norm": [
            {"step": step, "value": value} for step, value in points.get("gradient norm", ())
        ],
    }
