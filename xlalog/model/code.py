"""What the probe learnt about the code that a job ran."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame

UPLOAD = re.compile(r"\btorch\.(?:tensor|as_tensor|from_numpy)\(|\.to\(|\.xla\(|\bdevice=")
"""Found in a line that moves a tensor to the device. For inputs that lack `Code.uploads`."""
DEVICE_COUNTER = "<counter>"
"""Among a name's values, a tensor on the device that holds one integer or flag."""
OBJECT = "<object>"
"""Among a name's values, anything else that is not a simple option."""


class Condition(NamedTuple):
    """A line is reached only if the expression `test` is `holds`, or in a loop over `test`.

    `varies` says that it `is_random`, or was seen to go differently from step to step.
    `is_shared` says that the other way makes the line's calls too.
    """

    line: int
    source: Source
    test: Source
    holds: bool = True
    is_loop: bool = False
    varies: bool = False
    is_shared: bool = False
    is_random: bool = False


class CodeLine(NamedTuple):
    """A line on some stack. `source` is its whole statement, or empty if the line is the user's.

    `owner` is the class of `self`, and `config` that of the configuration it keeps. `parameters`
    are its function's. `conditions` come outermost first, and `definitions` gives the expressions
    behind the locals that they test. `values` holds what each dotted name was when the line ran,
    as Python literals. `is_check` says that the statement only raises or warns. `built_at` is
    the user's line that built `self`, if that is a module or an optimizer.
    """

    frame: Frame
    source: Source = ""
    owner: Name | None = None
    config: Name | None = None
    parameters: tuple[Name, ...] = ()
    conditions: tuple[Condition, ...] = ()
    definitions: Mapping[str, Source] = {}
    values: Mapping[str, tuple[str, ...]] = {}
    is_check: bool = False
    built_at: Frame | None = None


class Loader(NamedTuple):
    """The shapes that each tensor of a data loader's batches took, by its name: `batch["ids"]`.

    `maker` is the line of the user's collate function, or dataset, that most likely sets the size.
    If both are a library's, `library_class` is the one that decides, and `options` what it takes.
    """

    shapes: Mapping[str, tuple[tuple[int, ...], ...]]
    maker: Frame | None = None
    is_dataset: bool = False
    library_class: Name | None = None
    options: tuple[Name, ...] = ()


@fact("code")
class Code(NamedTuple):
    """One process's record. `options` holds what each class's constructor takes, with defaults.

    `uploads` are the lines, the user's or a library's, that sent data to the device in a step.
    """

    lines: tuple[CodeLine, ...] = ()
    options: Mapping[str, Mapping[str, Source]] = {}
    loaders: tuple[Loader, ...] = ()
    versions: Mapping[str, Name] = {}
    uploads: tuple[Frame, ...] = ()
