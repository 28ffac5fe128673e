"""Finds the lines that upload, and large tensors that go up again and again unchanged."""

from .watch import Uploads

WATCHER = Uploads
