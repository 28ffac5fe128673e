"""The stored form of facts about device memory."""

from xlalog.model.memory import Allocation, Memory
from xlalog.store.spelling import Keys

STORED = [
    Keys(Memory, "phase space needed available breakdown allocations", since_2="largest_free"),
    Keys(Allocation, "size shape unpadded label frames"),
]
