"""The user's project with some cures applied, and the patch that applies them."""

from __future__ import annotations

import difflib
import io
import itertools
import os
import tokenize
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlalog.fixer import helpers


@dataclass(frozen=True)
class Draft:
    """`texts` holds the files that differ, by their path from the folder `project`.

    `helper_file` is where the `helpers` that they import would be written. Of their `rules`, it
    holds those that are named, or all if that is None. It keeps what an earlier patch put there.
    """

    project: Path
    helper_file: str
    texts: Mapping[str, str] = field(default_factory=dict)
    helpers: frozenset[str] = frozenset()
    rules: frozenset[str] | None = None

    @classmethod
    def of(cls, project: Path, import_folder: str) -> Draft:
        """An earlier patch's file of helpers is added to, unless someone has changed it."""
        numbered = (f"{helpers.MODULE}_{number}" for number in itertools.count(2))
        files = (
            Path(import_folder, f"{n}.py") for n in itertools.chain([helpers.MODULE], numbered)
        )
        usable = (f for f in files if not os.path.lexists(project / f) or _earlier(project / f))
        return cls(project, str(next(usable)))

    @property
    def helper_module(self) -> str:
        return Path(self.helper_file).stem

    @property
    def new_file(self) -> str | None:
        """The file that the patch adds."""
        is_new = self.helpers and not (self.project / self.helper_file).exists()
        return self.helper_file if is_new else None

    def text(self, file: str) -> str:
        return self.texts[file] if file in self.texts else self.original(file)

    def original(self, file: str) -> str:
        return (self.project / file).read_bytes().decode(self._encoding(file))

    def edited(self, file: str, text: str, needs: tuple[str, ...]) -> Draft:
        return replace(
            self, texts={**self.texts, file: text}, helpers=self.helpers.union(needs), rules=None
        )

    def files(self) -> dict[str, bytes]:
        """What is written over the project."""
        files = {file: text.encode(self._encoding(file)) for file, text in self.texts.items()}
        if self.helpers:
            names, rules = _earlier(self.project / self.helper_file) or ((), ())
            kept = None if self.rules is None else self.rules.union(rules)
            files[self.helper_file] = helpers.assemble(self.helpers.union(names), kept).encode()
        return files

    def original_line(self, file: str, line: int) -> int:
        """The line of the file as it was. For a rewritten line, the one most like it."""
        if file not in self.texts:
            return line
        old, new = _stripped(self.original(file)), _stripped(self.texts[file])
        for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, old, new, autojunk=False
        ).get_opcodes():
            if new_start < line <= new_end:
                if tag == "equal":
                    return start + line - new_start
                alike = difflib.get_close_matches(new[line - 1], old[start:end], 1, cutoff=0)
                return old.index(alike[0], start) + 1 if alike else start + 1
        return line

    def patch(self) -> bytes:
        """For `patch -p1` or `git apply`."""
        return b"".join(line for item in self.files().items() for line in self._difference(*item))

    def _difference(self, file: str, content: bytes) -> Iterator[bytes]:
        is_new = file == self.new_file
        old = b"" if is_new else (self.project / file).read_bytes()
        # A tab ends a name that has spaces.
        name = os.fsencode(file) + b"\t" * (" " in file)
        sides = io.BytesIO(old).readlines(), io.BytesIO(content).readlines()
        names = b"/dev/null" if is_new else b"a/" + name, b"b/" + name
        for line in difflib.diff_bytes(difflib.unified_diff, *sides, *names):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"

    def _encoding(self, file: str) -> str:
        with open(self.project / file, "rb") as stream:
            return tokenize.detect_encoding(stream.readline)[0]


def _earlier(file: Path) -> tuple[frozenset[str], frozenset[str]] | None:
    """What an earlier patch put in the file. `patch` refuses to follow a symbolic link."""
    is_plain = file.is_file() and not file.is_symlink()
    return helpers.contents_of(file.read_bytes()) if is_plain else None


def written_lines(old: str, new: str) -> tuple[str, ...]:
    """The lines of code that an edit writes, without those that it only moves or indents."""
    written = Counter(_stripped(new)) - Counter(_stripped(old))
    return tuple(
        line for line in written if line and not line.startswith(("#", "import ", "from "))
    )


def _stripped(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n")]
