"""How two graphs differ."""

from typing import NamedTuple

from xlalog.model.graph import Frame


class DiffNode(NamedTuple):
    """A node of the excerpt around a change. `state` is origin, changed, added, removed or same.

    `before` and `after` are its shape and differing attributes in each graph. `operands` names the
    nodes of the same excerpt that feed it, by `id`.
    """

    id: str
    op: str
    state: str
    before: str | None
    after: str | None
    location: Frame | None
    operands: tuple[str, ...]


class DiffOrigin(NamedTuple):
    """A place where a difference starts. `reason` is shape, constant or structure."""

    reason: str
    location: Frame | None
    message: str


class GraphDiff(NamedTuple):
    """Two graphs compared. `excerpt` is a few nodes around the origins, in dependency order."""

    before: str
    after: str
    same: int
    changed: int
    added: int
    removed: int
    origins: tuple[DiffOrigin, ...]
    excerpt: tuple[DiffNode, ...]
