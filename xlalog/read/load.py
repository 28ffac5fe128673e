"""Inputs to a Run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from xlalog.model.errors import InputError
from xlalog.model.run import Notice, Run
from xlalog.model.wording import listing, plural
from xlalog.read.files import inputs as files
from xlalog.read.files import workers
from xlalog.read.merge.run import Graphs, merge
from xlalog.read.records import FileSummary

Progress = Callable[[int, int | None], None]
"""Told the bytes read so far, and how many there are in all if that is known."""

_NEXT_STEP = "Record some with `xlalog capture train.py`."


def load(
    inputs: Sequence[str],
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Run:
    """Read and reconcile. One bad input among several is a warning; nothing usable is an error."""
    found, problems = files.find(inputs)
    sizes = [source.size for source in found]
    total = None if None in sizes else sum(filter(None, sizes))
    done = 0

    def on_read(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    graphs = Graphs()
    summaries: list[FileSummary] = []
    idle = []
    for source, parts in zip(
        found, workers.summaries(found, jobs, scheduler, on_read), strict=True
    ):
        for summary in parts:
            graphs.absorb(summary)
        summaries += parts
        if source.named and not any(
            s.has_records or s.document or s.crashes or s.failure for s in parts
        ):
            idle.append(parts[-1].name)
    problems += [summary.failure for summary in summaries if summary.failure]
    summaries.sort(key=lambda summary: files.natural(summary.name))
    run = _run(inputs, summaries, graphs, problems)
    return dataclasses.replace(run, warnings=(*run.warnings, *_notices(problems, idle)))


def _run(
    inputs: Sequence[str], summaries: list[FileSummary], graphs: Graphs, problems: list[str]
) -> Run:
    bundles = [s for s in summaries if s.document and s.document["format"] == "xlalog-bundle"]
    inside = tuple(f"{bundle.folder}/" if bundle.folder else "" for bundle in bundles)
    others = [summary for summary in summaries if not summary.name.startswith(inside)]
    if any(
        s.has_records or (s.document and s.document["format"] == "xlalog-capture") for s in others
    ):
        problems += [
            f"{b.folder} is a bundle, which merges only with other bundles." for b in bundles
        ]
        return merge(sorted(inputs), others, graphs)
    if bundles:
        from xlalog.read.merge.bundles import load_bundles

        return load_bundles(bundles, summaries)
    raise InputError(problems[0] if problems else _nothing_found(inputs, summaries))


def _nothing_found(inputs: Sequence[str], summaries: list[FileSummary]) -> str:
    name = listing(["stdin" if name == files.STDIN else name for name in inputs], 3)
    if all(summary.is_empty for summary in summaries):
        return f"{name} is empty. torch_xla writes nothing until a graph runs. {_NEXT_STEP}"
    if places := [place for s in summaries for place in s.unparsed.places + s.cuts.places]:
        return f"{name} has only a fragment of XLA output ({places[0]}). Pass more of the log."
    wanted = "graphs, analysis blocks, metrics, torch.compile logs or errors"
    return f"no XLA output ({wanted}) in {name}. {_NEXT_STEP}"


def _notices(problems: list[str], idle: list[str]) -> Iterator[Notice]:
    if problems:
        more = f" (3 of {len(problems):,} shown)" if len(problems) > 3 else ""
        skipped = plural(len(problems), "input")
        yield Notice("unreadable-input", f"Skipped {skipped}: {' '.join(problems[:3])}{more}")
    if idle:
        yield Notice("no-xla-output", f"No XLA output in {listing(idle, 3)}.")
