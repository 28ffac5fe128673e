"""The stored form of facts about sharding."""

from xlalog.model.sharding import UnshardedWeight, UnshardedWeights
from xlalog.store.spelling import Keys

STORED = [
    Keys(UnshardedWeights, "weights", document="xlalog-unsharded"),
    Keys(UnshardedWeight, "name dims frames"),
]
