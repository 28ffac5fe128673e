"""Works out which rank wrote a stream, and gives every rank a short name of its own."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.patterns import regex
from xlalog.read.records import FileSummary, Stream

_TAGGED = [
    regex(pattern, re.IGNORECASE)
    for pattern in (
        r"(?<!local[ _])(?<!local)rank\D{0,2}([0-9]{1,9})",
        r"\[[0-9]+,([0-9]{1,9})\]",
        r"^\W*(?:default|worker|proc(?:ess)?|replica|task|local.?rank|xla|tpu|gpu)?\W*([0-9]{1,9})\W*$",
    )
]
_SUFFIX = regex(r"\.([0-9]{1,9})(?:\.(?:gz|xz|zst|bz2))?$")
_IN_NAME = regex(r"(?:rank|worker|host|node|replica)[-_.]?([0-9]{1,9})", re.IGNORECASE)


def rank_of_tag(tag: str) -> str:
    """`[rank3]:` is 3. A tag without a rank, such as a host's name, stands for itself."""
    for pattern in _TAGGED:
        if found := pattern.search(tag):
            return str(int(found[1]))
    return _bare(tag)


def _bare(tag: str) -> str:
    return " ".join(re.sub(r"[\[\]():|]", " ", tag).split())


def rank_of(summary: FileSummary, stream: Stream) -> str | None:
    """The rank that a line prefix or a file's name gives."""
    if stream.label:
        return rank_of_tag(stream.label)
    found = _SUFFIX.search(summary.basename) or _IN_NAME.search(summary.basename)
    return str(int(found[1])) if found else None


def numbers_in_name(summary: FileSummary) -> tuple[int | None, int]:
    """The numbers of the host or worker, and of the device, that a file's name gives."""
    machine, device = _IN_NAME.search(summary.basename), _SUFFIX.search(summary.basename)
    return int(machine[1]) if machine else None, int(device[1]) if device else 0


class Identity(NamedTuple):
    """All that could tell one rank from another."""

    rank: str | None
    host: str | None
    file: str
    tag: str
    program: str = ""


def unique_names(identities: Sequence[Identity]) -> list[str]:
    """The rank alone where that is enough, or else with its program, host, tag, folder or file."""
    has_ranks = len({one.rank or "0" for one in identities}) > 1

    def spellings(one: Identity) -> list[str]:
        rank = one.rank or "0"
        folder, _, name = one.file.rpartition("/")
        within = f"/{one.rank}" if one.rank else ""
        return [
            rank,
            f"{one.program}/{rank}" if one.program and has_ranks else one.program or rank,
            f"{one.host}/{rank}" if one.host else _bare(one.tag) or rank,
            f"{folder.rpartition('/')[2]}{within}" if folder else name,
            f"{name}{within}" if one.tag else name,
            f"{one.file} {_bare(one.tag)}".strip(),
        ]

    for names in zip(*map(spellings, identities), strict=True):
        if max(Counter(names).values()) == 1:
            return list(names)
    return [str(at) for at in range(len(identities))]
