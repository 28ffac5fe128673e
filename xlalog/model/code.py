"""What the probe learnt about the code that a job ran."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from xlalog.model.graph import Frame

UPLOAD = re.compile(r"\btorch\.(?:tensor|as_tensor|from_numpy)\(|\.to\(|\.xla\(|\bdevice=")
"""Found in a line that moves a tensor to the device."""
DEVICE_COUNTER = "<counter>"
"""Among a name's values, a tensor on the device that holds one integer or flag."""
OBJECT = "<object>"
"""Among a name's values, anything else that is not a simple option."""


class Condition(NamedTuple):
    """A line is reached only if the expression `test` is `holds`, or in a loop over `test`.

    `varies` says that it draws a random number, or was seen to go differently from step to step.
    `is_shared` says that the other way makes the line's calls too.
    """

    line: int
    source: str
    test: str
    holds: bool = True
    is_loop: bool = False
    varies: bool = False
    is_shared: bool = False


class CodeLine(NamedTuple):
    """A line on some stack. `source` is its whole statement.

    Of a line of the user's, `source` holds only the words that upload a tensor, if any do.

    `owner` is the class of `self`, and `config` that of the configuration it keeps. `parameters`
    are its function's. `conditions` come outermost first, and `definitions` gives the expressions
    behind the locals that they test. `values` holds what each dotted name was when the line ran,
    as Python literals. `is_check` says that the statement only raises or warns.
    """

    frame: Frame
    source: str = ""
    owner: str | None = None
    config: str | None = None
    parameters: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    definitions: Mapping[str, str] = {}
    values: Mapping[str, tuple[str, ...]] = {}
    is_check: bool = False


class Loader(NamedTuple):
    """The shapes that each tensor of a data loader's batches took, by its name: `batch["ids"]`.

    `maker` is the line of the user's collate function, or dataset, that most likely sets the size.
    If both are a library's, `library_class` is the one that decides, and `options` what it takes.
    """

    shapes: Mapping[str, tuple[tuple[int, ...], ...]]
    maker: Frame | None = None
    is_dataset: bool = False
    library_class: str | None = None
    options: tuple[str, ...] = ()


class Code(NamedTuple):
    """One process's record. `options` holds what each class's constructor takes, with defaults."""

    lines: tuple[CodeLine, ...] = ()
    options: Mapping[str, Mapping[str, str]] = {}
    loaders: tuple[Loader, ...] = ()
    versions: Mapping[str, str] = {}

    def without_source(self) -> Code:
        return Code(loaders=self.loaders, versions=self.versions)

    def cited_by(self, frames: Container[Frame]) -> Code:
        """Only what explains these frames. Uploads tell a batch from a weight, so they stay."""
        lines = tuple(
            line if line.frame in frames else CodeLine(line.frame, upload[0] if upload else "")
            for line in self.lines
            if (upload := UPLOAD.search(line.source)) or line.frame in frames
        )
        classes = {name for line in lines for name in (line.owner, line.config)}
        options = {name: taken for name, taken in self.options.items() if name in classes}
        return self._replace(lines=lines, options=options)
