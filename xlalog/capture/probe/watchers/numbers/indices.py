"""Which arguments of an op are indices, and into what. The CPU checks them, and XLA does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

_ALONG_A_DIMENSION = frozenset(
    "gather index_add index_copy index_reduce index_select scatter scatter_add "
    "scatter_reduce".split()
)
INDEXING = _ALONG_A_DIMENSION | frozenset(
    "embedding _embedding_bag _embedding_bag_forward_only nll_loss_forward nll_loss2d_forward "
    "index index_put _index_put_impl index_fill take".split()
)


class Indices(NamedTuple):
    """They must be at least `least` and under `size`, or else equal `ignored`."""

    tensor: Any
    size: int
    least: int = 0
    ignored: int | None = None


def indices_of(name: str, arguments: tuple[Any, ...]) -> Iterator[Indices]:
    table = arguments[0]
    if "embedding" in name:
        yield Indices(arguments[1], table.shape[0])
    elif name.startswith("nll_loss"):
        yield Indices(arguments[1], table.shape[min(1, table.dim() - 1)], ignored=arguments[4])
    elif name == "take":
        yield Indices(arguments[1], table.numel(), -table.numel())
    elif name in _ALONG_A_DIMENSION or name == "index_fill":
        size = table.shape[arguments[1]] if table.dim() else 1
        yield Indices(arguments[2], size, -size if name == "index_fill" else 0)
    else:
        sizes = iter(table.shape)
        for index in arguments[1]:
            is_mask = index is not None and index.element_size() == 1
            taken = [next(sizes, 0) for _ in range(index.dim() if is_mask else 1)]
            if index is not None and not is_mask:
                yield Indices(index, taken[0], -taken[0])
