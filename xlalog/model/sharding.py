"""How a tensor is split among devices under SPMD, and the data that moves between them."""

import math
from typing import NamedTuple

from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame, Node, Shape, Stack
from xlalog.model.patterns import regex

_TILES = regex(r"\{devices=\[([0-9]{1,9}(?:,[0-9]{1,9}){0,40})\]")


class Sharding(NamedTuple):
    """`splits` gives the number of pieces along each dimension, over `devices` devices.

    A replicated tensor has no splits, and does not say on how many devices it lies.
    """

    splits: tuple[int, ...] = ()
    devices: int = 1

    @property
    def pieces(self) -> int:
        return max(1, math.prod(self.splits))

    def spec(self, rank: int) -> str:
        """As the user writes it: `(AXIS, None)`. A graph does not record the axes' names."""
        parts = ["AXIS" if pieces > 1 else "None" for pieces in (*self.splits, *[1] * rank)[:rank]]
        return f"({', '.join(parts)}{',' * (rank == 1)})"

    def __str__(self) -> str:
        if self.pieces == 1:
            return "replicated"
        ways = [f"{n} ways on dimension {axis}" for axis, n in enumerate(self.splits) if n > 1]
        return f"split {' and '.join(ways)}"


def sharding_of(node: Node) -> Sharding | None:
    """None where the compiler is free to choose, or the job manages the pieces itself."""
    text = node.attribute("sharding") or ""
    if text == "{replicated}":
        return Sharding()
    found = _TILES.match(text)
    if not found or "manual" in text:
        return None
    tiles = tuple(map(int, found[1].split(",")))
    return Sharding(tiles[: len(node.shape.dims)], math.prod(tiles))


def is_mark(node: Node) -> bool:
    """Whether this is what `mark_sharding` leaves on a tensor that is not an input."""
    return node.op == "custom-call" and node.attribute("custom_call_target") == "Sharding"


class Collective(NamedTuple):
    """An op that moves data between devices. `shape` is what each device holds afterwards.

    `location` is the line that it serves, in its backward pass if `backward`.
    """

    op: str
    shape: Shape
    location: Frame | None
    backward: bool = False
    source: Source | None = None


class UnshardedWeight(NamedTuple):
    """A large parameter with no sharding, by its name in its model. `frames` made it."""

    name: Name
    dims: tuple[int, ...]
    frames: Stack = ()


class Parameter(NamedTuple):
    """`splits` are as a `Sharding`'s, and empty if each device has a whole copy."""

    name: Name
    bytes: int
    splits: tuple[int, ...]


@fact("unsharded")
class SpmdModel(NamedTuple):
    """What the probe found among the modules of a job that uses SPMD, largest first.

    `is_automatic` says that the compiler chooses the shardings. The sums are of all parameters.
    """

    weights: tuple[UnshardedWeight, ...]
    devices: int = 0
    is_automatic: bool = False
    parameters: tuple[Parameter, ...] = ()
    parameter_bytes: int = 0
    sharded_bytes: int = 0


class Traffic(NamedTuple):
    """How often one kind of collective runs in a step, and the bytes that it leaves on a device."""

    op: Name
    times: float
    bytes: float


class Spmd(NamedTuple):
    """How a job is spread over its devices. None is where the input cannot tell."""

    devices: int | None
    parameter_bytes: int
    sharded_bytes: int
    is_batch_sharded: bool | None
    collectives: tuple[Traffic, ...] | None
    parameters: tuple[Parameter, ...]

    @property
    def collective_bytes(self) -> float | None:
        return None if self.collectives is None else sum(one.bytes for one in self.collectives)
