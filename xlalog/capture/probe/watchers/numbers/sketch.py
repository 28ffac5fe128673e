"""Boils a tensor down to a few numbers, from which its distance to another can be estimated.

They are its norm and its projections on some fixed directions of random signs. The distance
between two tensors' projections is about that between the tensors.
"""

from __future__ import annotations

import functools
import math
import random
import sys
from typing import Any

DIRECTIONS = 8
PUBLIC_SIZE = 64
"""The digest of a smaller tensor says too much about its values to go into a bundle."""

_WIDTH = 1021  # A prime, so that the rows of no real tensor line up with it.
_ROWS = 1024
_LARGEST = 1e18  # Anything beyond is a mask's "infinity", and would drown the rest.


@functools.lru_cache(maxsize=None)  # noqa: UP033 - Python 3.8.
def _signs(rows: int, columns: int, seed: int) -> Any:
    torch = sys.modules["torch"]
    signs = random.Random(seed).choices((-1, 1), k=rows * columns)
    return torch.tensor(signs, dtype=torch.float64, device="cpu").view(rows, columns)


def digest(tensor: Any, is_private: bool = False, is_public: bool = False) -> dict[str, Any]:
    """Of a CPU tensor. `unusual` counts the values that are left out: NaN, infinite or huge."""
    torch = sys.modules["torch"]
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    squares, unusual = 0.0, 0
    folded = torch.zeros(min(_WIDTH, len(flat)), dtype=torch.float64, device="cpu")
    for index, piece in enumerate(flat.split(_WIDTH * _ROWS)):
        values = piece.double()
        square = values.dot(values).item()
        if not square < _LARGEST**2:
            is_usual = values.abs() < _LARGEST
            unusual += len(values) - int(is_usual.sum())
            values = torch.where(is_usual, values, 0.0)
            square = values.dot(values).item()
        squares += square
        if len(flat) > _WIDTH:
            rows = torch.nn.functional.pad(values, (0, -len(values) % _WIDTH)).view(-1, _WIDTH)
            values = _signs(1, _ROWS, 1)[0].roll(index)[: len(rows)] @ rows
        folded += values
    if len(folded) > DIRECTIONS:
        folded = folded @ _signs(_WIDTH, DIRECTIONS, 0)[: len(folded)] / math.sqrt(DIRECTIONS)
    numbers = [float(f"{one:.9g}") for one in (math.sqrt(squares), *folded.tolist())]
    found: dict[str, Any] = {"size": len(flat), **({"unusual": unusual} if unusual else {})}
    if is_private or (len(flat) < PUBLIC_SIZE and not is_public):
        return {**found, "private": " ".join(map(str, numbers))}
    return {**found, "public": numbers}
