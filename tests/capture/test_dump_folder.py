"""Which of the compiler's dump files a capture keeps."""

import os

from xlalog.capture.probe import protos
from xlalog.store.hlo_schema import message_class


def dump(folder, number, size, stamp=""):
    stem = f"{stamp}module_{number:04}.SyncTensorsGraph.5"
    assignment = {"values": [{"size": 1 << 50}], "allocations": [{"size": size}, {"size": 300}]}
    proto = message_class()(module={"name": b"graph"}, assignment=assignment)
    (folder / f"{stem}.cpu_after_optimizations.hlo.pb").write_bytes(proto.SerializeToString())
    (folder / f"{stem}.before_optimizations.hlo.pb").write_bytes(b"graph")
    (folder / f"{stem}.fusion.ir-with-opt.ll").write_text("code")


def numbers(folder, kind):
    return sorted(int(path.name.split("module_")[1][:4]) for path in folder.glob(f"*{kind}*"))


def test_only_the_newest_and_the_largest_keep_their_optimised_graph(tmp_path):
    sizes = {2: 1 << 40, 5: 9000, 6: 8000, 11: 7000, 12: 6000}
    for number in range(20):
        dump(tmp_path, number, sizes.get(number, 100), stamp=f"17000000000000{number:02}.")
        protos.prune(str(tmp_path))
    assert numbers(tmp_path, "before") == list(range(20))
    assert numbers(tmp_path, "after") == [2, 5, 6, 11, 16, 17, 18, 19]
    assert numbers(tmp_path, ".ll") == []


def test_a_half_written_proto_does_not_stop_the_pruning(tmp_path):
    for number in range(12):
        dump(tmp_path, number, 100)
    next(tmp_path.glob("module_0001*after*")).write_bytes(b"\x1a\xff\xff")
    protos.prune(str(tmp_path))
    assert numbers(tmp_path, "after") == list(range(4, 12))


def test_the_optimised_graph_is_copied_from_the_users_own_folder(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir()
    ours.mkdir()
    dump(theirs, 0, 100)
    dump(theirs, 1, 100)
    for path in theirs.iterdir():
        os.utime(path, (1000.5, 1000.5) if "0001" in path.name else (900, 900))
    protos.copy_from(str(theirs), str(ours), [(1001.0, 1.0)])
    assert numbers(ours, "before") == numbers(ours, "after") == [1]
    assert len({path.name.split(".")[0] for path in ours.iterdir()}) == 1


def test_a_result_with_another_number_is_copied_too(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir()
    ours.mkdir()
    dump(theirs, 8, 100)
    (result,) = theirs.glob("*after*")
    result.rename(result.with_name(result.name.replace("0008", "0010")))
    for path in theirs.iterdir():
        os.utime(path, (1000.5, 1000.5))
    protos.copy_from(str(theirs), str(ours), [(1001.0, 1.0)])
    assert (numbers(ours, "before"), numbers(ours, "after")) == ([8], [10])


def test_two_files_of_one_module_take_one_place(tmp_path):
    for number in range(12):
        dump(tmp_path, number, 1000 - number)
        name = f"module_{number:04}.SyncTensorsGraph.5.after_optimizations_after_buffer_assignment"
        (tmp_path / f"{name}.hlo.pb").write_bytes(b"")
    protos.prune(str(tmp_path))
    assert numbers(tmp_path, "cpu_after") == [0, 1, 2, 3, 8, 9, 10, 11]
