"""Where stored data differs from the model's own fields. Most types need no entry.

A field that is renamed, retyped or removed needs one, so that what earlier releases wrote opens.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xlalog.model.crash import Crash
from xlalog.model.memory import Allocation, Memory
from xlalog.model.metrics import Metric, Symptom
from xlalog.model.run import Environment, Event, GraphRecord, Losses, Run, Timeline
from xlalog.model.samples import Doing


class Keys(NamedTuple):
    """What else is true of the JSON objects of one type. Lists of keys have spaces between.

    `required` keys must be there, though their fields have defaults. `derived` fields are not
    stored. `dropped` keys were written by an earlier release, and have no field now. `upgrade` is
    given each object first, whichever release wrote it, and returns it with today's keys.
    """

    required: str = ""
    derived: str = ""
    dropped: str = ""
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None


def _with_op_frames(crash: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept only the innermost frame of the failing op."""
    return {"op_frames": [crash["origin"]] if crash.get("origin") else []} | crash


KEYS: dict[type, Keys] = {
    Run: Keys(
        "inputs timelines graphs executions compilations metrics counters series symptoms "
        "fallback_ops fallbacks crashes environment sources excerpts unparsed warnings",
        derived="totals",
    ),
    Timeline: Keys("complete job"),
    Event: Keys("executed compiled capped"),
    GraphRecord: Keys("name inputs outputs root_hashes compile_seconds memory nodes partial"),
    Losses: Keys("total places"),
    Environment: Keys(
        "command cwd versions device variables hosts users homes library_paths ended exit_status "
        "signal"
    ),
    Crash: Keys(
        "frames code rank native_frames memory caused_by_previous repeats handled",
        dropped="origin",
        upgrade=_with_op_frames,
    ),
    Memory: Keys("space needed available breakdown allocations"),
    Allocation: Keys("shape unpadded label frames"),
    Metric: Keys("samples total unit peak"),
    Symptom: Keys("metric times steps seconds steady_since"),
}

WORDS: Mapping[type, Mapping[enum.Enum, str]] = {Doing: {Doing.OTHER: "", Doing.OWN_CODE: "code"}}
"""The stored word for each member of an enum whose value is not that word."""
