"""The stored form of facts about device memory."""

from xlalog.model.memory import Allocation, Memory, Pile, TensorCount, TensorGrowth
from xlalog.store.spelling import Keys

STORED = [
    Keys(Memory, "phase space needed available breakdown allocations", since_2="largest_free"),
    Keys(Allocation, "size shape unpadded label frames"),
    Keys(
        TensorGrowth, "earlier later piles has_stopped counters_cleared", document="xlalog-growth"
    ),
    Keys(TensorCount, "sync live tensors bytes with_gradients"),
    Keys(Pile, "dims dtype bytes tensors added holder is_bounded"),
]
