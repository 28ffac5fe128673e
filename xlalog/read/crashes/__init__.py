"""Reads errors: tracebacks, aborts and out-of-memory reports."""
