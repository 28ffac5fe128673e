"""Puts a bundle's files back together as the Run that it was made from."""

import dataclasses
from typing import Any

from xlalog.model.run import GraphRecord, Run
from xlalog.read.crashes.stored import from_format_1
from xlalog.read.records import FileSummary
from xlalog.read.torch_xla.totals import totals
from xlalog.store import bundle


def load_bundle(index: FileSummary, summaries: list[FileSummary]) -> Run:
    """The Run in a bundle's `bundle.json`, with the graphs that lie beside it."""
    run = bundle.run_in(index.document or {}, index.name)
    if (index.document or {})["format_version"] == 1:
        run = dataclasses.replace(run, crashes=tuple(map(from_format_1, run.crashes)))
    graphs = {key: record._replace(key=key) for key, record in run.graphs.items()}
    for summary in summaries:
        field = bundle.GRAPH_FOLDERS.get(summary.folder.rpartition("/")[2])
        key = summary.basename.partition(".")[0]
        if field and key in graphs:
            pasted = next(iter(summary.loose_graphs.values()), GraphRecord(key))
            body: Any = {field: summary.module.body if summary.module else pasted.body}
            graphs[key] = graphs[key]._replace(**body)
    meaning = totals(run.metrics, run.counters, run.symptoms)
    return dataclasses.replace(run, graphs=graphs, totals=meaning)
