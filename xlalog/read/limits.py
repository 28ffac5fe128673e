"""Limits on input, far above anything real. docs/inputs.md states them for users."""

from xlalog.model.errors import LimitError

MIB = 1 << 20

LINE_BYTES = 64 * MIB
GRAPH_BYTES = 1024 * MIB
BRACKET_DEPTH = 64
STACK_FRAMES = 2000

DOCUMENT_BYTES = 512 * MIB
"""For what must be held whole: a notebook, a proto, a manifest, a zip inside another stream."""

ARCHIVE_DEPTH = 4
ARCHIVE_MEMBERS = 200_000
EXPANDED_BYTES = 256 * 1024 * MIB

# Real dumps compress over a thousandfold, so the ratio alone cannot tell them from a bomb.
BARREN_BYTES = 32 * MIB
BARREN_RATIO = 200

STORED_GRAPH_BYTES = 256 * MIB
"""Compressed graph text kept per file. Past it, graphs are still counted but cannot be opened."""

RANKS_PER_FILE = 8192


def check_line(length: int) -> None:
    if length > LINE_BYTES:
        raise LimitError(f"a line is longer than the limit of {LINE_BYTES >> 20} MiB")
