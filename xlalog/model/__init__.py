"""The types that every other layer exchanges. This package imports nothing else of ours."""
