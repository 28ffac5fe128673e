"""`recompile` under torch.compile and JAX, and `graph-break`."""

FEWEST_NOTED_VERSIONS = 3
"""A healthy function takes up to two more versions, for a short last batch and evaluation."""

FEWEST_AVOIDABLE_VERSIONS = 5
"""Up to five buckets or layer widths make four more versions of a function, and then stop."""

SETTLED_SHARE = 0.5
"""A function that compiled nothing in this last share of a job's executions has settled."""

FEWEST_SPLIT_EXECUTIONS = 3
"""A graph break that adds fewer executions than this lies in set-up code, not in the loop."""

JAX_STACK_FRAMES = 10
"""JAX keeps this many frames of each op, so a stack of this length may lack the calling line."""
