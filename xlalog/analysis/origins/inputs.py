"""Gives a changing input its name in the batch, and the loader that it comes from."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.model.code import Code, Loader
from xlalog.model.finding import Variation


class NamedInput(NamedTuple):
    """`others` names the tensors of the same batches that change too."""

    name: str
    others: tuple[str, ...]
    loader: Loader


def named_input(context: Context, variation: Variation) -> NamedInput | None:
    """The tensor that was seen in the most of the input's shapes."""
    wanted = {shape.dims for shape in variation.shapes}
    best, most = None, 0
    for loader in (loader for code in context.run.facts(Code) for loader in code.loaders):
        changing = [name for name, shapes in loader.shapes.items() if len(shapes) > 1]
        for name in changing:
            shared = len(wanted.intersection(loader.shapes[name]))
            if shared > most:
                others = tuple(other for other in changing if other != name)
                best, most = NamedInput(name, others, loader), shared
    return best
