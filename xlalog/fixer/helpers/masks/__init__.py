"""Deferred masks: `x[mask]` carried as the whole of `x` and its mask."""
