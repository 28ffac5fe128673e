"""The numbers that decide which graph failed, and which op is blamed."""

GRAPHS_IN_FLIGHT = 2
"""A graph that fails as it runs is noticed by the next one at the latest, so it is one of these."""

MOST_SUSPECT_LINES = 3
"""With suspect ops from more lines than this, naming the first would be a guess."""
