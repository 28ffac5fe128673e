"""Which graphs are relatives, and what their difference is."""

RELATIVES_AT_THE_SITE = 8
"""A line runs a few graphs in turn, so a new graph's relative is among the last eight there."""

RELATIVES_ELSEWHERE = 4
"""The first graph of a line may descend from one that another line has just run."""

RELATED_SHARE = 0.6
"""Unrelated models share common ops, but rarely this share of the smaller graph."""

FEWEST_NODES_ACROSS_SITES = 12
"""Smaller graphs from different lines resemble one another by chance."""

REPLAY_LOSS_SHARE = 0.3
"""A graph that replays the last one lacks only what fed that read, at most this share of it."""

REPLAY_LOSS_NODES = 3
"""In a tiny graph, what feeds the read alone can be this many nodes."""

UNLOCATED_SHARE = 0.1
"""A backward pass has no source lines, but a graph with a tenth of its relative's had them off."""

PARTLY_LOCATED_SHARE = 0.9
"""Graphs with the same ops have the same source lines, unless they were off for part of one."""
