"""What the JSON files of the capture folders among the inputs say."""

import json
from collections.abc import Iterator
from datetime import datetime

from xlalog.model.dynamo import ProbedCompiles
from xlalog.model.run import Environment, Notice
from xlalog.model.wording import listing
from xlalog.read.dynamo.messages import from_probe
from xlalog.read.records import FileSummary
from xlalog.store import capture, codec
from xlalog.store.capture import File, Manifest, Process, StoredSources


def compile_times(process: Process | None) -> list[tuple[float, float]]:
    """When each compile began, in order, and how many seconds it took. The file has its end."""
    return sorted((end - seconds, seconds) for end, seconds in process.compiles) if process else []


def _wall_seconds(manifest: Manifest) -> float | None:
    try:
        start, end = (
            datetime.fromisoformat(at or "") for at in (manifest.started, manifest.finished)
        )
        return None if manifest.in_process else max(0.0, (end - start).total_seconds())
    except (ValueError, TypeError):
        return None


class Captures:
    """The captures among the inputs: usually one, or one from each host of a pod."""

    def __init__(self, summaries: list[FileSummary]) -> None:
        self._documents = [(one, one.document) for one in summaries if one.document]
        self._faults: list[str] = []
        self._unknown: set[str] = set()
        for summary, document in self._documents:
            if document["format"] == capture.MANIFEST:
                capture.refuse_newer(document, summary.folder)
        self.manifests = self._files(capture.MANIFEST, Manifest)
        self.processes = self._files(capture.PROCESS, Process)
        self._sources = self._files(capture.SOURCES, StoredSources)
        for summary, document in self._documents:
            if document["format"] not in (capture.MANIFEST, capture.PROCESS, capture.SOURCES):
                try:
                    if (fact := codec.load(document, object, self._unknown)) is not None:
                        summary.facts.append(self._typed(fact, summary))
                except codec.Damaged as error:
                    self._faults.append(f"{summary.name}: {error}")

    def _typed(self, fact: object, summary: FileSummary) -> object:
        """The probe stores Dynamo's messages as it got them."""
        if not isinstance(fact, ProbedCompiles):
            return fact
        rank = self.processes.get(summary.folder, Process()).rank
        return from_probe(fact, None if rank is None else str(rank))

    def _files(self, name: str, kind: type[File]) -> dict[str, File]:
        """The files of one format, by folder."""
        files = {}
        for summary, document in self._documents:
            if document["format"] == name:
                unknown = document.keys() - kind._fields - {"format"}
                self._unknown |= {key[:40] for key in unknown}
                files[summary.folder], faults = capture.read(document, kind)
                self._faults += [f"{summary.name}: {fault}" for fault in faults]
        return files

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
        return {path: text for one in self._sources.values() for path, text in one.files.items()}

    def fallback_ops(self) -> set[str]:
        return {op for process in self.processes.values() for op in process.fallback_ops}

    def excerpts(self) -> dict[str, str]:
        manifests = [one for _, one in self._documents if one["format"] == capture.MANIFEST]
        return {
            "manifest.json" if at == 1 else f"manifest-{at}.json": json.dumps(manifest, indent=1)
            for at, manifest in enumerate(manifests, 1)
        }

    def notices(self) -> Iterator[Notice]:
        for manifest in self.manifests.values():
            yield from manifest.notes
        yield from codec.unknown_notices(self._unknown)
        if self._faults:
            yield Notice(
                "damaged-capture",
                f"Part of the capture is not as xlalog wrote it: {listing(self._faults, 3)}. "
                "The rest is used.",
            )

    def environment(self) -> Environment:
        """Of several hosts, the one that ended worst speaks for the job."""
        manifests, processes = list(self.manifests.values()), list(self.processes.values())
        everyone: list[Manifest | Process] = [*manifests, *processes]
        if not everyone:
            return Environment()
        worst = max(manifests, key=lambda one: bool(one.exit_status), default=None)
        manifest = worst or Manifest()
        is_open_notebook = manifest.in_process and manifest.ended == "unknown"
        return Environment(
            command=manifest.command,
            cwd=manifest.cwd,
            versions={name: v for one in everyone for name, v in one.versions.items()},
            device=next((one.device for one in processes if one.device), None),
            variables=manifest.variables,
            hosts=tuple(dict.fromkeys(one.host for one in everyone if one.host)),
            users=tuple(dict.fromkeys(one.user for one in manifests if one.user)),
            homes=tuple(dict.fromkeys(one.home for one in manifests if one.home)),
            library_paths=tuple(sorted({path for one in processes for path in one.library_paths})),
            ended=None if is_open_notebook or not worst else manifest.ended,
            exit_status=manifest.exit_status,
            signal=manifest.signal,
            seconds=_wall_seconds(manifest),
        )
