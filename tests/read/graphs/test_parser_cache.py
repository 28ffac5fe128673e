"""The parser's tables are kept between runs, and nothing depends on that."""

import os

import pytest
from support import logs, run_cli

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="no cache on Windows")


def report(cache):
    done = run_cli("analyze", logs("batch-shape-2.9"), env={"XDG_CACHE_HOME": str(cache)})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_cold_a_warm_and_a_damaged_cache_give_one_report(tmp_path):
    cold = report(tmp_path)
    (tables,) = (tmp_path / "xlalog").iterdir()
    written = tables.stat().st_mtime_ns
    assert (report(tmp_path), tables.stat().st_mtime_ns) == (cold, written)
    tables.write_bytes(tables.read_bytes()[:500])
    assert report(tmp_path) == cold


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    (folder := tmp_path / "xlalog").mkdir()
    folder.chmod(0o777)
    assert report(tmp_path).startswith("1 problem")
    assert list(folder.iterdir()) == []


def test_no_place_for_a_cache_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert report(tmp_path / "file").startswith("1 problem")
