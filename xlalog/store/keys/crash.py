"""The stored form of errors."""

from xlalog.model.crash import Crash, Ending, Forewarning, NamedTensor
from xlalog.model.error_family import Family
from xlalog.store.spelling import Codes, Keys

STORED = [
    Keys(
        Crash,
        "error message frames code rank native_frames memory caused_by_previous repeats origin "
        "handled",
        since_2="out_of_memory family gist signal op_frames op_words last_graph ended_process "
        "in_runtime_thread",
    ),
    Keys(Forewarning, "family frames", document="xlalog-forewarning"),
    Keys(Ending, "finished raised tensors status", document="xlalog-ending"),
    Keys(NamedTensor, "frame name dtype shape device"),
    # No report shows these values: they exist to be stored.
    Codes(Family, {family.value: family for family in Family}),
]
