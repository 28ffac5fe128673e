"""Profiles: the `.xplane.pb` files of XLA's profiler."""
