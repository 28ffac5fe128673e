"""Follows values that are not finite from the op that makes them to wherever they end up."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from ...stacks import Call, as_json

_ORDER = ("total", "low", "high", "nearest")


class Value:
    """One tensor, as an op made it. Its statistics are NaN until they have been read.

    `total` is its sum, which is finite only if all of it is. XLA's minimum and maximum may pass
    over a NaN. `nearest` is its smallest magnitude. `cause` is the op that made it go bad.
    """

    __slots__ = ("cause", "dims", "dtype", "has_range", *_ORDER)

    def __init__(self, tensor: Any) -> None:
        self.dtype, self.dims = tensor.dtype, tensor.shape
        self.total = 0.0
        self.low = self.high = self.nearest = math.nan
        self.has_range = False
        self.cause: Op | None = None

    def describe(self) -> dict[str, object]:
        found: dict[str, object] = {
            "dtype": str(self.dtype).rpartition(".")[2],
            "dims": list(self.dims),
            "holds": holds(self.total),
        }
        if not math.isnan(self.low):
            found.update(low=_text(self.low), high=_text(self.high), has_zero=self.nearest == 0)
        return found


def holds(total: float) -> str | None:
    return None if math.isfinite(total) else "nan" if math.isnan(total) else "inf"


def _text(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.3g}"


@dataclass(eq=False)
class Op:
    """One call. `forward` is the op whose gradient it works out, and `gradient_of` that one's name.

    It `is_given` if it only brings values in, as an upload does.
    """

    name: str
    number: int
    step: tuple[int, int]
    stack: tuple[Call, ...]
    module: Any = None
    is_given: bool = False
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)
    forward: Op | None = None
    gradient_of: str | None = None
    makes: str | None = None
    infinity: Op | None = None

    def settle(self) -> None:
        """Once the statistics are in, and earlier ops have settled."""
        for output in self.outputs:
            if kind := holds(output.total):
                causes = [one.cause for one in self.inputs if one.cause]
                # An infinity that was computed says more than a mask's.
                causes.sort(key=lambda one: (one.makes != "nan", one.is_on_purpose, one.number))
                first = causes[0] if causes else None
                if first and (first.makes == "nan" or kind == "inf"):
                    output.cause = first
                else:
                    output.cause, self.makes, self.infinity = self, kind, first
        self.outputs = []
        # A cause lives on as long as the tensor does, and must not keep its whole history.
        self.inputs = [one.describe() for one in self.inputs] if self.makes else self.inputs

    @property
    def is_on_purpose(self) -> bool:
        """Whether its infinity was handed to it."""
        return self.is_given or any(abs(one) > 1e30 for one in self.constants)

    def describe(self, paths: dict[int, str], has_optimizer: bool) -> dict[str, object]:
        place = self.forward or self
        return {
            "name": self.name,
            "frames": as_json(place.stack),
            "module": paths.get(id(place.module and place.module())),
            "gradient_of": self.gradient_of,
            "step": self.step[has_optimizer] + 1,
            "makes": self.makes,
            "inputs": [one if isinstance(one, dict) else one.describe() for one in self.inputs[:4]],
            "constants": [_text(one) for one in self.constants[:4]],
            "is_given": self.is_given,
            "is_on_purpose": self.is_on_purpose,
            "is_past_bfloat16": any(3.39e38 < abs(one) < math.inf for one in self.constants),
        }
