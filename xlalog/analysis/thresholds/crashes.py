"""The numbers that decide which graph failed, and which op is blamed."""

GRAPHS_IN_FLIGHT = 2
"""The job can be one graph ahead of the device, so a signal there struck one of the last two."""

WARM_UP_GRAPHS = 2
"""A job's first graphs run only once by nature, so that is no reason to suspect them."""

ROUNDING_MARGIN = 0.95
"""Reported sizes are rounded, so a graph this near to an allocation may hold it."""

MOST_SUSPECT_LINES = 3
"""With suspect ops from more lines than this, naming the first would be a guess."""
