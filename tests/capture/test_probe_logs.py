"""Packing the logs under --light loses and repeats nothing, wherever a kill comes."""

import json
import zipfile

import pytest
from support import block, codes, digest, essence, user

import xlalog
from xlalog.capture.probe import logs
from xlalog.read.load import load

FIRST, LATE = digest("first"), digest("late")
STRETCHES = [
    block("Compilation", FIRST) + block("Execution", FIRST) * 150,
    (block("Execution", FIRST) + block("Execution", FIRST, user(12), cause="most likely")) * 100,
    block("Compilation", LATE) + block("Execution", LATE) * 150,
]


def process_folder(capture):
    folder = capture / "processes" / "host-1"
    folder.mkdir(parents=True)
    manifest = {"format": "xlalog-capture", "format_version": 2}
    (capture / "manifest.json").write_text(json.dumps(manifest))
    return folder


def order(capture):
    (timeline,) = load([str(capture)]).timelines
    return list(timeline.events())


def test_every_moment_of_packing_reads_as_the_plain_log_does(tmp_path):
    plain, packed = tmp_path / "plain", tmp_path / "packed"
    plain_log, log = (process_folder(one) / "analysis.log" for one in (plain, packed))
    packer = logs.Packer(str(log))

    def check():
        assert essence(xlalog.analyze(packed)) == essence(xlalog.analyze(plain))
        assert order(packed) == order(plain)

    for text in STRETCHES:
        for path in (plain_log, log):
            with path.open("a") as file:
                file.write(text)
        check()
        packer.start_new_part()
        assert not log.exists()
        check()
        (part,) = packer.take_finished_parts()
        log.with_name(".analysis-000009.part.draft").write_bytes(b"\xfd7zXZ\0cut off")
        check()
        logs.pack(part)
        check()
    assert sum(path.stat().st_size for path in log.parent.iterdir()) < 500 * 10
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        for path in packed.rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    assert order(tmp_path / "packed.zip") == order(plain)
    log.with_name("analysis-000002.part").unlink()
    assert "truncated" in codes(xlalog.analyze(packed))


def test_a_part_is_not_packed_while_a_record_is_being_added(tmp_path):
    log = tmp_path / "fallbacks.txt"
    packer = logs.Packer(str(log))
    with log.open("a") as file:
        file.write(STRETCHES[0])
        file.flush()
        packer.start_new_part()
        assert packer.take_finished_parts() == []
    assert packer.take_finished_parts() == [str(tmp_path / "fallbacks-000001.part")]


@pytest.mark.parametrize("after", ["short", STRETCHES[2] * 2], ids=["shorter", "longer"])
def test_a_tail_follows_the_log_past_a_rename(tmp_path, after):
    log = tmp_path / "analysis.log"
    tail = logs.Tail(str(log))
    assert tail.read() == ""
    log.write_text(STRETCHES[0])
    assert (tail.read(), tail.read()) == (STRETCHES[0], "")
    logs.Packer(str(log)).start_new_part()
    log.write_text(after)
    assert tail.read() == after
