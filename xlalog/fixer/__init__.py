"""Tries cures on a scratch copy of a job, and keeps those that its own runs prove."""
