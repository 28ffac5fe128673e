"""A copy of the working directory for a trial to run in. Large data is linked, not copied.

A link leads to the user's own file, so three guards keep the job from writing through it:

- Inside the job, `boot/guard.py` replaces a link with a copy before Python writes to it.
- A lease on a linked file holds back any other writer, such as a C library or a shell, until we
  have ended the job. The next run gets a copy.
- Every other link leads through a read-only mount, where the system allows one.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
import shutil
import signal
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from xlalog.fixer import mounts

_SOURCE = (".py", ".sh")
_NEVER_EDITED = (".git", ".cache", "site-packages", "dist-packages", "node_modules")
_MOST_ENTRIES = 1000  # A folder with more is data, and is linked whole.
_MOST_ENTRIES_IN_ALL = 20_000
_MOST_BYTES_IN_A_FOLDER = 4 << 20
_MOST_BYTES_IN_ALL = 64 << 20
_MOST_LEASES = 500  # Each takes a file descriptor, and 1,024 is a common limit.


class Scratch:
    """`path` stands in for the folder `project`, and has the same neighbours, for `../data`."""

    def __init__(self, project: Path, root: Path) -> None:
        self.project = project
        self.root = root
        self.path = root / project.relative_to(project.anchor)
        self._view = root.with_name("read-only")
        self._folders: list[Path] = []
        self._copies: set[Path] = set()
        self._links: set[Path] = set()
        self._leases: dict[int, Path] = {}
        self._plan()

    def moved(self, text: str) -> str:
        """An argument or a variable, with paths into the project leading into the copy."""
        inside = rf"(?<![^=:,\s]){re.escape(str(self.project))}(?![^/:,\s])"
        return re.sub(inside, lambda _: str(self.path), text)

    def own_file(self, file: str) -> str | None:
        """The path from the project's folder, if this file of the job's is one that we may edit."""
        path = Path(os.path.normpath(self.path / file))
        if not path.is_relative_to(self.path):
            return None
        name = path.relative_to(self.path)
        # `patch` refuses to follow a symbolic link.
        is_linked = (self.project / name).resolve() != self.project / name
        return str(name) if name in self._copies and not is_linked else None

    @contextlib.contextmanager
    def fresh(self, changed: dict[str, bytes]) -> Iterator[None]:
        """A new copy for each run, so that none resumes from the checkpoint of the one before."""
        try:
            self._take_leases()
            self._build()
            for name, content in changed.items():
                (self.path / name).unlink(missing_ok=True)
                (self.path / name).write_bytes(content)
            yield
        finally:
            while self._leases:
                os.close(self._leases.popitem()[0])
            shutil.rmtree(self.root, ignore_errors=True)
            shutil.rmtree(self._view, ignore_errors=True)

    def lock_originals(self) -> None:
        """In a new process: make the real project, and whatever links lead to, read-only for it."""
        mounts.make_private()
        mounts.bind(self.project, self.project, is_writable=False)
        # A writer must get as far as a lease, and the folder of temporary files may be in here.
        leased = [(self.project / name).resolve() for name in self._leases.values()]
        for path in (*leased, self.root.parents[1]):
            if path.is_relative_to(self.project):
                mounts.bind(path, path, is_writable=True)
        mounts.bind(Path("/"), self._view, is_writable=False)

    def has_blocked_writer(self) -> bool:
        """Whether something waits to write to a linked file. That file is copied from now on."""
        wanted = {
            name
            for descriptor, name in self._leases.items()
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        }
        self._links -= wanted
        self._copies |= wanted
        return bool(wanted)

    def _plan(self) -> None:
        """Nearest folders first, so that the limits fall on deep data and not on code."""
        waiting = deque([Path()])
        entries_left, bytes_left = _MOST_ENTRIES_IN_ALL, _MOST_BYTES_IN_ALL
        while waiting:
            folder = waiting.popleft()
            is_top = folder == Path()
            entries = self._entries(folder, None if is_top else _MOST_ENTRIES + 1)
            if entries is None or not (is_top or self._is_worth_entering(folder, entries)):
                self._links.add(folder)
                continue
            if entries_left < 0 and not any(entry.name.endswith(_SOURCE) for entry in entries):
                self._links.add(folder)
                continue
            entries_left -= len(entries)
            self._folders.append(folder)
            room = min(_MOST_BYTES_IN_A_FOLDER, bytes_left)
            for size, entry in sorted(((_size(e), e) for e in entries), key=lambda pair: pair[0]):
                name = folder / entry.name
                if entry.name == "__pycache__":
                    continue
                if os.path.isdir(entry):
                    waiting.append(name)
                elif not os.path.isfile(entry) or not os.access(entry, os.R_OK):
                    self._links.add(name)
                elif entry.name.endswith(_SOURCE) or size <= room:
                    self._copies.add(name)
                    room, bytes_left = room - size, bytes_left - size
                else:
                    self._links.add(name)

    def _entries(self, folder: Path, most: int | None) -> list[os.DirEntry[str]] | None:
        try:
            with os.scandir(self.project / folder) as found:
                return list(itertools.islice(found, most))
        except OSError:
            return None

    def _is_worth_entering(self, folder: Path, entries: list[os.DirEntry[str]]) -> bool:
        real = (self.project / folder).resolve()
        is_loop = (self.project / folder.parent).resolve().is_relative_to(real)
        is_environment = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
        is_ours = real == self.root.parent
        is_large = len(entries) > _MOST_ENTRIES or folder.name in _NEVER_EDITED
        return not (is_loop or is_environment or is_ours or is_large)

    def _build(self) -> None:
        for folder in self._folders:
            (self.path / folder).mkdir(parents=True)
        for name in self._copies:
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(self.project / name, self.path / name)
        # Where nothing is mounted over it, the view is plain links to the same places.
        self._view.mkdir()
        for top in Path("/").iterdir():
            (self._view / top.name).symlink_to(top)
        leased = set(self._leases.values())
        for name in self._links:
            real = self.project / name
            (self.path / name).symlink_to(real if name in leased else self._in_view(real))
        for real, ours in zip(self.project.parents, self.path.parents, strict=False):
            with contextlib.suppress(OSError), os.scandir(real) as neighbours:
                for neighbour in itertools.islice(neighbours, _MOST_ENTRIES_IN_ALL):
                    if not os.path.lexists(ours / neighbour.name):
                        (ours / neighbour.name).symlink_to(self._in_view(neighbour.path))

    def _in_view(self, path: Path | str) -> Path:
        return self._view / os.path.realpath(path).lstrip("/")

    def _take_leases(self) -> None:
        """The newest files first: those are the checkpoints."""
        files = [name for name in self._links if (self.project / name).is_file()]
        files = [name for name in files if os.access(self.project / name, os.W_OK)]
        files.sort(key=lambda name: -os.path.getmtime(self.project / name))
        for name in files[:_MOST_LEASES]:
            with contextlib.suppress(OSError), contextlib.ExitStack() as unless_leased:
                descriptor = os.open(self.project / name, os.O_RDONLY | os.O_NONBLOCK)
                unless_leased.callback(os.close, descriptor)
                # The kernel tells of a writer by a signal, and this one is ignored by default.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                unless_leased.pop_all()
                self._leases[descriptor] = name


def _size(entry: os.DirEntry[str]) -> int:
    return os.path.getsize(entry) if os.path.isfile(entry) else 0
