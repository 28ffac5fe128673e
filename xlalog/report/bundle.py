"""Writes a bundle: the reports, and the evidence from which they can be made again."""

from __future__ import annotations

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from xlalog.model.device_time import Profile
from xlalog.model.errors import OutputError
from xlalog.model.report import Report
from xlalog.model.run import Notice, Run
from xlalog.report import html, json_report, markdown
from xlalog.report.copier import Survey, without_source
from xlalog.report.redact import Redactor, command
from xlalog.report.redact.unseen import only_shown
from xlalog.store import bundle

GITHUB_LIMIT = 25_000_000
_RESERVE = 0.98
_ENTRY_BYTES = 300
_MISSES = 20
_CONSOLE = "console.log"
"""Its tracebacks quote source lines."""


def _quoted_sources(report: Report) -> dict[str, str]:
    """Only the lines that the report shows, each at its own number."""
    files: dict[str, dict[int, str]] = {}
    for record in Survey(report).records:
        place = getattr(record, "location", None) or record
        file, line = getattr(place, "file", None), getattr(place, "line", None)
        if file and line and (source := getattr(record, "source", None)):
            lines = files.setdefault(file, {})
            lines.setdefault(line, source)
            lines.update(getattr(record, "excerpt", ()))
    return {
        file: "\n".join(lines.get(number, "") for number in range(1, max(lines) + 1))
        for file, lines in files.items()
    }


def _redacted_excerpt(name: str, text: str, redactor: Redactor) -> str:
    if not name.startswith("manifest"):
        return redactor.output(text) if name == _CONSOLE else redactor.text(text)
    manifest = json.loads(text)
    given = manifest.get("command")
    manifest["command"] = command.masked(list(map(str, given))) if isinstance(given, list) else []
    return redactor.text(json.dumps(manifest, indent=1))


def _by_worth(run: Run, report: Report) -> list[str]:
    """Graphs that findings cite, then the one that is profiled, then the rest in order."""
    shown = [key for f in report.findings if f.diff for key in (f.diff.before, f.diff.after)]
    cited = [key for finding in report.findings for key in finding.graphs]
    profiled = [report.profile.key] if report.profile else []
    profiled += [report.peak_memory.graph] if report.peak_memory else []
    profiled += [key for profile in run.facts(Profile) for key in profile.graphs]
    wanted = dict.fromkeys([*shown, *cited, *profiled, *run.graphs])
    records = {key: run.graphs[key] for key in wanted if key in run.graphs}
    return [
        key for key, record in records.items() if record.body or record.detail or record.optimised
    ]


def _graph_files(run: Run, key: str, redactor: Redactor | None) -> Iterator[tuple[str, bytes]]:
    record = run.graphs[key]
    rewriting = (redactor.text, redactor.leaves_out_constant) if redactor else (str, None)
    for folder, field in bundle.GRAPH_FOLDERS.items():
        if body := getattr(record, field):
            yield (
                f"{folder}/{key}.{'hlo.pb' if body.form == 'proto' else 'txt'}",
                body.export(*rewriting),
            )


def _documents(run: Run, report: Report, removed: tuple[str, ...]) -> dict[str, bytes]:
    stored = dataclasses.replace(run, excerpts={}, sources=_quoted_sources(report))
    texts = {
        bundle.INDEX: bundle.index_text(stored, removed),
        "report.md": markdown.render(report, removed=removed),
        "report.html": html.render(report, removed=removed),
        "report.json": json_report.render(report),
    }
    for name, text in run.excerpts.items():
        texts[name if name.startswith("manifest") else f"logs/{name}"] = text.rstrip("\n") + "\n"
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def _cost(files: Mapping[str, bytes]) -> int:
    return sum(len(zlib.compress(data)) + _ENTRY_BYTES for data in files.values())


def _write(archive: zipfile.ZipFile, files: Mapping[str, bytes]) -> int:
    """Returns what they cost."""
    cost = 0
    for name, data in files.items():
        # A fixed date, so that the same input gives the same bundle.
        info = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
        info.external_attr = 0o644 << 16
        archive.writestr(info, data, zipfile.ZIP_DEFLATED)
        cost += info.compress_size + _ENTRY_BYTES
    return cost


def write_bundle(
    run: Run, report: Report, file: BinaryIO, redact: bool, source: bool, limit: int = GITHUB_LIMIT
) -> tuple[int, int, tuple[str, ...]]:
    """Write a zip of at most `limit` bytes, leaving out graphs if it must.

    Returns how many graphs went in, of how many, and the kinds of thing that were removed.
    """
    excerpts = {name: text for name, text in run.excerpts.items() if source or name != _CONSOLE}
    if not source:
        run, report = without_source((run, report))
    run = dataclasses.replace(run, sources={}, recorded=only_shown(run.recorded, report))
    redactor = Redactor(run.environment)
    keys, original = _by_worth(run, report), run
    if redact:
        report, run = redactor.apply((report, run))
        excerpts = {name: _redacted_excerpt(name, it, redactor) for name, it in excerpts.items()}
    run = dataclasses.replace(run, excerpts=excerpts)
    room = int(limit * _RESERVE) - _cost(_documents(run, report, redactor.removed))
    if room < 0:
        raise OutputError(
            f"the bundle is over {limit / 1e6:.0f} MB even without graphs. Bundle fewer ranks, "
            "or a shorter run (`xlalog capture --steps 20`)."
        )
    kept = misses = 0
    with zipfile.ZipFile(file, "w") as archive:
        for key in keys:
            files = dict(_graph_files(original, key, redactor if redact else None))
            # Only near the limit is it worth compressing a graph just to learn its size.
            at_most = 2 * sum(len(data) + _ENTRY_BYTES for data in files.values())
            if at_most <= room or _cost(files) <= room:
                room, kept = room - _write(archive, files), kept + 1
            elif (misses := misses + 1) >= _MISSES:
                break
        if kept < len(keys):
            notice = Notice(
                "graphs-dropped",
                f"To fit its size limit, the bundle holds the text of {kept:,} of {len(keys):,} "
                "graphs, those that findings cite first. All of them are counted.",
            )
            run = dataclasses.replace(run, warnings=(*run.warnings, notice))
            report = dataclasses.replace(report, warnings=(*report.warnings, notice))
        _write(archive, _documents(run, report, redactor.removed))
    return kept, len(keys), redactor.removed
