"""Bytes to records to a Run: sources, line clean-up and one reader per format."""
