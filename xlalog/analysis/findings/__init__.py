"""A module for each kind of finding, or a folder with a `finder` module. See `analysis.finder`."""
