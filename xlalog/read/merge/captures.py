"""The JSON files of a capture folder. docs/capturing.md describes the folder."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from xlalog.model.errors import InputError
from xlalog.model.run import Environment, Notice
from xlalog.model.version import CAPTURE_FORMAT
from xlalog.read.records import FileSummary

T = TypeVar("T")


def value(document: Mapping[str, Any] | None, key: str, kind: type[T]) -> T | None:
    """A document's entry, if it has the type that we wrote. Captures come from strangers."""
    found = (document or {}).get(key)
    return found if type(found) is kind else None


def _texts(document: Mapping[str, Any], key: str) -> list[str]:
    return [item for item in value(document, key, list) or [] if isinstance(item, str)]


def _table(document: Mapping[str, Any], key: str) -> dict[str, str]:
    return {k: v for k, v in (value(document, key, dict) or {}).items() if isinstance(v, str)}


def documents(summaries: Iterable[FileSummary], kind: str) -> dict[str, dict[str, Any]]:
    """Our JSON files of one kind, by folder."""
    return {s.folder: s.document for s in summaries if s.document and s.document["format"] == kind}


def compile_times(process: Mapping[str, Any] | None) -> list[tuple[float, float]]:
    """When each compile began, in order, and how many seconds it took. The file has its end."""
    return sorted(
        (float(pair[0] - pair[1]), float(pair[1]))
        for pair in value(process, "compiles", list) or []
        if isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(number, int | float) and 0 <= number < 1e12 for number in pair)
    )


class Captures:
    """The captures among the inputs: usually one, or one from each host of a pod."""

    def __init__(self, summaries: list[FileSummary]) -> None:
        self.manifests = documents(summaries, "xlalog-capture")
        self.processes = documents(summaries, "xlalog-process")
        self._sources = documents(summaries, "xlalog-sources")
        for folder, manifest in self.manifests.items():
            if (version := value(manifest, "format_version", int) or 0) > CAPTURE_FORMAT:
                raise InputError(
                    f"{folder or '.'} is a capture of format {version}, and this xlalog reads up "
                    f"to {CAPTURE_FORMAT}. Upgrade xlalog."
                )

    def process_of(self, summary: FileSummary) -> str | None:
        """The folder of the process that wrote a file."""
        folder = summary.folder.removesuffix("/hlo")
        parent, _, _ = folder.rpartition("/")
        top, _, name = parent.rpartition("/")
        is_ours = folder in self.processes or (name == "processes" and top in self.manifests)
        return folder if is_ours else None

    def is_console(self, summary: FileSummary) -> bool:
        return summary.folder in self.manifests and summary.basename.startswith("console.log")

    def sources(self) -> dict[str, str]:
        tables = [_table(document, "files") for document in self._sources.values()]
        return {path: text for table in tables for path, text in table.items()}

    def fallback_ops(self) -> set[str]:
        return {op for process in self.processes.values() for op in _texts(process, "fallback_ops")}

    def excerpts(self) -> dict[str, str]:
        return {
            "manifest.json" if at == 1 else f"manifest-{at}.json": json.dumps(manifest, indent=1)
            for at, manifest in enumerate(self.manifests.values(), 1)
        }

    def notices(self) -> list[Notice]:
        return [
            Notice(str(note.get("code")), str(note.get("message")))
            for manifest in self.manifests.values()
            for note in value(manifest, "notes", list) or []
            if isinstance(note, dict)
        ]

    def environment(self) -> Environment:
        """Of several hosts, the one that ended worst speaks for the job."""
        everyone = [*self.manifests.values(), *self.processes.values()]
        if not everyone:
            return Environment()

        def every(key: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(filter(None, (value(one, key, str) for one in everyone))))

        manifest = max(
            self.manifests.values() or [{}], key=lambda one: bool(one.get("exit_status"))
        )
        ended = value(manifest, "ended", str)
        return Environment(
            command=tuple(_texts(manifest, "command")),
            cwd=value(manifest, "cwd", str),
            versions={k: v for one in everyone for k, v in _table(one, "versions").items()},
            device=next(iter(every("device")), None),
            variables=_table(manifest, "variables"),
            hosts=every("host"),
            users=every("user"),
            homes=every("home"),
            library_paths=tuple(
                sorted({path for one in everyone for path in _texts(one, "library_paths")})
            ),
            ended=None if ended == "unknown" and manifest.get("in_process") else ended,
            exit_status=value(manifest, "exit_status", int),
            signal=value(manifest, "signal", str),
        )
