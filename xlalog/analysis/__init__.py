"""A Run to a Report: stacks, sites, graph diffs and one module per kind of finding."""
