"""Limits on input, far above anything real. docs/inputs.md states them for users."""

from xlalog.model import graph

MIB = 1 << 20

LINE_BYTES = 64 * MIB
GRAPH_BYTES = 1024 * MIB
BRACKET_DEPTH = 64
STACK_FRAMES = graph.STACK_FRAMES

DOCUMENT_BYTES = 512 * MIB
"""For what must be held whole: a notebook, a proto, a manifest, a zip inside another stream."""

ARCHIVE_DEPTH = 4
ARCHIVE_MEMBERS = 200_000
EXPANDED_BYTES = 256 * 1024 * MIB

# Real dumps compress over a thousandfold, so the ratio alone cannot tell them from a bomb. A bomb
# is past one of these ratios to its stored bytes,
BOMB_BYTES_PER_BYTE = 200
BOMB_LINES_PER_BYTE = 3
# and goes on for one of these lengths with no new XLA output. Examined lines are those that the
# readers had to see.
BOMB_BYTES = 32 * MIB
BOMB_LINES = 2_000_000
BOMB_EXAMINED_LINES = 100_000

STORED_GRAPH_BYTES = 256 * MIB
"""Compressed graph text kept per file. Past it, graphs are still counted but cannot be opened."""

RANKS_PER_FILE = 8192


def long_line() -> str:
    return f"a line is longer than the limit of {LINE_BYTES >> 20} MiB"


def large_graph() -> str:
    return f"a graph's text is past the limit of {GRAPH_BYTES >> 20:,} MiB"


def deep_stack() -> str:
    return f"a stack is deeper than the limit of {STACK_FRAMES:,} frames"
