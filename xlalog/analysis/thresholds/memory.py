"""`memory-growth` and `out-of-memory`."""

GROWTH_BYTES_PER_STEP = 256 * 1024
"""At this rate 16 GiB are gone in 65,000 steps, while a list of losses stays far below it."""

DOMINANT_TENSOR_SHARE = 0.2
"""A tensor with a fifth of the peak, and its few copies beside it, is worth shrinking by itself."""

DOMINANT_PART_SHARE = 0.5
"""Only a part with over half of the peak decides the cure; otherwise it is the activations."""

PADDING_SHARE = 0.5
"""Padding is named as the cure when it makes up half of the memory that is missing."""

SMALL_REQUEST_SHARE = 0.1
"""A refused request under a tenth of its graph's peak means that others filled the device."""
