"""`sharding`."""

REPLICATED_BYTES = 2 * 1024 * 1024
"""Biases, norms and small tables stay below this, and splitting them costs more than it saves."""

REPLICATED_SHARE = 0.1
"""Under a tenth of a device's weights, or of its batch, a full copy is not worth a change."""

RESHARD_BYTES = 64 * 1024
"""Below this, moving a tensor costs only the latency of one collective, as a summed loss does."""

REPEATED_RUNS = 2
"""A graph that ran once may move data on purpose, as when it gathers weights to save them."""
