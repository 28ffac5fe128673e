"""When a single compilation is slow."""

SLOW_COMPILE_SECONDS = 300
"""This is where torch_xla's own profiler complains."""
