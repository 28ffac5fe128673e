"""Cures as edits to the source. Each is exact by construction, or is not offered."""
