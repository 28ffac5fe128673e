"""The keys that an out-of-memory report has always had."""

from xlalog.model.memory import Allocation, Memory
from xlalog.store.spelling import Keys

STORED = [
    Keys(Memory, "phase space needed available breakdown allocations"),
    Keys(Allocation, "size shape unpadded label frames"),
]
