"""Shardings as the user writes them."""

from xlalog.model.sharding import Sharding


def partition_spec(sharding: Sharding, rank: int) -> str:
    """`(AXIS, None)`. A graph does not record what the mesh's axes are called."""
    splits = (*sharding.splits, *[1] * rank)[:rank]
    parts = ["AXIS" if pieces > 1 else "None" for pieces in splits]
    return f"({', '.join(parts)}{',' * (rank == 1)})"
