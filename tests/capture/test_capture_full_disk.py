"""A capture that could not write everything says so, and is never called healthy."""

import errno
import json
import pathlib
import sys

from capture_support import Capture, capture, run

import xlalog
from xlalog.capture import supervisor


def test_files_cut_off_by_a_size_limit(project):
    """Without -B, Python would leave cut-off bytecode behind for other tests."""
    job = "head -c 300000 /dev/zero > $XLALOG_FOLDER/big.txt; true"
    command = f"ulimit -f 128; exec \"$0\" -B -m xlalog capture -o out -- sh -c '{job}'"
    assert run(["bash", "-c", command, sys.executable], project).returncode == 0
    assert "disk-full" in Capture(project / "out").notes
    assert "full disk" in xlalog.analyze(project / "out").headline


def test_a_disk_that_is_full_for_a_while(tmp_path, monkeypatch):
    """The job goes on until the manifest has the note, by which time there is room again."""
    write_bytes, refusals = pathlib.Path.write_bytes, [OSError(errno.ENOSPC, "No space left")]

    def refuse_one_trial(path, data):
        if path.name == ".trial" and refusals:
            raise refusals.pop()
        return write_bytes(path, data)

    monkeypatch.setattr(pathlib.Path, "write_bytes", refuse_one_trial)
    job = 'until grep -q disk-full "$XLALOG_FOLDER/manifest.json"; do sleep 0.1; done'
    said = []
    outcome = supervisor.capture(["sh", "-c", job], tmp_path / "out", say=said.append)
    notes = json.loads((outcome.folder / "manifest.json").read_text())["notes"]
    assert [note["code"] for note in notes].count("disk-full") == 1
    assert any("disk was full" in message for message in said)


def test_a_disk_with_room_gets_no_note_and_no_leftovers(project):
    result = capture(["--", "true"], project)
    assert "disk-full" not in result.notes
    assert not list(result.folder.rglob(".*"))
