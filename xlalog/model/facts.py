"""How a type becomes a fact of `Run.recorded`, and how its fields say what their text is.

All text is redacted, unless its type is an enum or a `Literal`. The text of a fact is also kept out
of a bundle, unless the bundle's report shows it or its type is `Name` or `Source`.
"""

from collections.abc import Callable
from typing import Annotated, TypeVar

Name = Annotated[str, "name"]
"""What something is called: a variable, class, op, dtype, device or file. Never a value of the
job's, nor a message, which may quote one."""

Source = Annotated[str, "source"]
"""Text of the job's code, or of a library's. `--no-source` leaves it out."""

FACTS: dict[str, type] = {}
"""The fact types, by the "format" of their JSON objects."""

Fact = TypeVar("Fact", bound=type)


def fact(name: str) -> Callable[[Fact], Fact]:
    """Marks a NamedTuple in `xlalog.model` as what the watcher called `name` writes.

    Its fields, and those of the types within it, are the stored keys. One that has a default may
    be missing, so a field that is added later needs a default and nothing else.
    """

    def register(kind: Fact) -> Fact:
        FACTS[f"xlalog-{name}"] = kind
        return kind

    return register
