"""Measures where each step's time goes, by sampling the threads that train."""

from .sampler import Sampler

WATCHER = Sampler
