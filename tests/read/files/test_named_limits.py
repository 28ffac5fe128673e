"""Limits that were once passed in silence, or found only after all the work was done."""

import gzip
import tarfile

import pytest
from support import analyze_text, codes, section, step_graph

import xlalog
from xlalog.read import limits
from xlalog.read.files import archives


def test_a_graph_with_too_many_brackets_is_not_healthy(tmp_path):
    nested = f"%1 = {'(' * 100}f32[4]{{0}}{')' * 100} aten::tanh(%0)"
    graph = f"IR {{\n  %0 = f32[4]{{0}} xla::device_data()\n  {nested}, ROOT=0\n}}\n"
    report = analyze_text(tmp_path, section(graph) * 12)
    assert (report.verdict, codes(report)) == ("inconclusive", {"limit"})
    assert "limit of 64" in report.warnings[0].message


def tar_of(count, first=b""):
    """`count` files. The long names make headers of their own, which are not files."""
    members = [first, *(b"text\n" * (at % 300) for at in range(1, count))]
    blocks = []
    for at, data in enumerate(members):
        info = tarfile.TarInfo(f"{'long' * 40 * (at % 2)}{at}.log")
        info.size = len(data)
        blocks += [info.tobuf(), data, bytes(-len(data) % 512)]
    return gzip.compress(b"".join(blocks) + bytes(1024), 1)


def test_a_tar_of_too_many_files_is_refused_before_most_are_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 1000)
    monkeypatch.setattr(archives, "_MANY_FILES", 10)
    dump = section(step_graph()).encode() * 3
    assert analyze_text(tmp_path, tar_of(1000, dump)).summary.executions == 3
    opened, extract = [], tarfile.TarFile.extractfile
    monkeypatch.setattr(tarfile.TarFile, "extractfile", lambda *a: opened.append(1) or extract(*a))
    with pytest.raises(xlalog.XlalogError, match="more than the limit of 1,000 files"):
        analyze_text(tmp_path, tar_of(1001, dump))
    assert len(opened) < 100
