"""What lies behind a finding: the line that the user can change, and the library code between."""

from typing import NamedTuple

from xlalog.model.graph import Frame


class Origin(NamedTuple):
    """Another line of the user's than the finding's own, where the trouble starts.

    `name` is the input's key or the option, if one is to blame.
    """

    file: str
    line: int
    function: str | None = None
    source: str | None = None
    name: str | None = None
    excerpt: tuple[tuple[int, str], ...] = ()

    @property
    def frame(self) -> Frame:
        return Frame(self.function or "", self.file, self.line)


class LibraryLine(NamedTuple):
    """A line of a library. Its file starts at the package, and `owner` is its class."""

    frame: Frame
    source: str | None = None
    owner: str | None = None
