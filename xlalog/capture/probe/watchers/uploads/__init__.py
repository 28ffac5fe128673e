"""Finds large tensors that go to the device again and again with the same contents."""

from .watch import Uploads

WATCHER = Uploads
