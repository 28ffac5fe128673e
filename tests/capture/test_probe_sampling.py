"""The parts of the step sampler and of the upload watcher that need no torch_xla."""

import gc
import itertools
import random
import sys
import threading
import types
import weakref

import pytest

from xlalog.capture.probe.runtime import Runtime
from xlalog.capture.probe.stacks import python_threads, stack_of
from xlalog.capture.probe.watchers.steps import ledger, parts
from xlalog.capture.probe.watchers.steps.places import OWN_CODE, Places, Whereabouts, trail_of
from xlalog.capture.probe.watchers.steps.syncs import Syncs
from xlalog.capture.probe.watchers.steps.timers import Timer, Timers
from xlalog.capture.probe.watchers.uploads.sightings import HostData, Sightings


@pytest.mark.parametrize("collects", [True, False])
def test_reading_a_stack_keeps_no_variable_alive_and_leaves_the_collector_as_it_was(collects):
    inside, leave, kept = threading.Event(), threading.Event(), []

    def hold():
        tensor = threading.Event()
        kept.append(weakref.ref(tensor))
        inside.set()
        leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    inside.wait()
    (gc.enable if collects else gc.disable)()
    try:
        stack, threads = stack_of(thread.ident), python_threads()
        leave.set()
        thread.join()
        assert (kept[0](), gc.isenabled()) == (None, collects)
    finally:
        gc.enable()
    assert "hold" in [code.co_name for code, _, _ in stack]
    assert thread.ident in threads
    assert stack_of(thread.ident) == ()


@pytest.mark.parametrize(
    ("entry", "kept"), [("save", ["save", "main"]), ("_call_impl", ["called_back", "main"])]
)
def test_what_torch_save_calls_back_counts_as_the_save(entry, kept):
    def call(name, file):
        return (lambda: None).__code__.replace(co_name=name, co_filename=file), 3, 0

    torch = "/env/lib/python3.11/site-packages/torch/serialization.py"
    stack = [call("called_back", "/job/a.py"), call(entry, torch), call("main", "/job/a.py")]
    assert [function for function, _, _ in trail_of(stack)] == kept


LOOPS = {
    "x = slow()\nmodel(x.to(tpu))  # uploads": True,
    "model(slow().to(tpu))  # uploads": True,
    "ids = slow()\nx = torch.tensor(ids, dtype=torch.long, device=tpu)  # uploads": True,
    "rows = []\nrows.append(slow())\nx = torch.stack(rows)\nmodel(x.to(y.device))  # uploads": True,
    "batch = slow()\nbatch = {k: v.to(tpu) for k, v in batch.items()}  # uploads": True,
    "rows = [slow(n) for n in (1,)]\nx = torch.stack(rows).to(tpu)  # uploads": True,
    "x = torch.stack([slow(n) for n in (1,)]).to(tpu)  # uploads": True,
    "batch = [one.to(tpu) for one in slow()]  # uploads": True,
    "batch = slow()\nbatch = torch.move_all(batch)  # uploads": True,
    "x = slow()\nmodel(\n    x.to(tpu),  # uploads\n)": True,
    "def batches():\n    yield slow()\nfor x in batches():\n    model(x)": True,
    "def get():\n    x = slow()\n    return x.to(tpu)  # uploads\nmodel(get())  # uploads": True,
    "slow()\nmodel(y.to(tpu))  # uploads": False,
    "out = slow(y.to(tpu))  # uploads": False,
    "out = slow(model().to(tpu))  # uploads": False,
    "out = slow()\nloss = model(out, y.to(tpu))  # uploads": False,
    "out = slow()\nloss = model(y.to(out.device))  # uploads": False,
    "x = slow()\nx = y\nmodel(x.to(tpu))  # uploads": False,
    "x = slow()\nx.to(tpu)  # It is there already.": False,
}


class Anything:
    def __getattr__(self, name):
        return self

    def __call__(self, *arguments, **options):
        return self

    def __iter__(self):
        return iter(())


@pytest.mark.parametrize("in_a_function", [False, True])
@pytest.mark.parametrize(("loop", "is_input"), LOOPS.items())
def test_code_that_makes_a_batch_is_told_from_other_slow_code(
    loop, is_input, in_a_function, tmp_path
):
    if in_a_function:
        loop = "def main(tpu):\n    " + loop.replace("\n", "\n    ") + "\nmain(tpu)"
    script = tmp_path / "torch" / "train.py"
    script.parent.mkdir()
    script.write_text(loop)
    lines = enumerate(loop.splitlines(), 1)
    places, found = Places({(str(script), at) for at, line in lines if "# uploads" in line}), []

    def slow(*_):
        stack = stack_of(threading.get_ident())
        start = next(at for at, call in enumerate(stack) if call[0] is slow.__code__)
        stack = [stack[start], *(call for call in stack if call[0].co_filename == str(script))]
        places.note_sync(stack[-1 - in_a_function :])
        found.append(places.of(stack).fetch)
        return Anything()

    names = dict.fromkeys(["model", "tpu", "torch", "y"], Anything())
    exec(compile(loop, str(script), "exec"), {"slow": slow, **names})
    assert found == [OWN_CODE if is_input else None]


def test_a_timer_counts_queued_work_once_and_survives_cleared_metrics():
    data = [2, [(11.0, 1e9), (13.0, 2.5e9)]]
    timer = Timer(types.SimpleNamespace(samples=lambda _: data), "ExecuteTime")
    timer.update(0)
    timer.update(0)
    assert timer.seconds_in(0, 99) == 3
    assert timer.seconds_in(10.5, 11.25) == 0.75
    data[:] = 3, [(21.0, 1e9), (23.0, 1e9), (25.0, 1e9)]
    timer.update(12)
    assert timer.seconds_in(0, 99) == 2 + 3
    assert [timer.covers(moment) for moment in (20.5, 21.5)] == [True, False]


def test_rare_samples_give_the_part_after_an_upload_its_whole_time():
    """Each second has 0.5 of Python, 0.2 of uploading and 0.3 of waiting for the device."""
    uploads = [(step + 0.7, 0.2e9) for step in range(2000)]
    samples_of = {"TensorToData": (len(uploads), uploads)}
    timers = Timers(types.SimpleNamespace(samples=lambda name: samples_of.get(name, (0, []))))
    timers.update(0)
    jitter, samples, now = random.Random(0), [], 0
    while now < 1999:
        start, now = now, now + jitter.uniform(0.15, 0.45)
        waits = now % 1 >= 0.7
        place = Whereabouts((), ("train.py", 1), 1, waits_for_device=waits)
        samples.append(parts.Sample(start, now, place, waits, not waits, 0, 0))
    stretch = ledger.Sums()
    readings = parts.Classifier(timers, dumps=False).read(samples, lambda _: None)
    for sample, reading in zip(samples, readings, strict=True):
        parts.book(stretch, sample, reading, sample.start, sample.end)
    shares = [stretch.parts[part] / now for part in (ledger.HOST, ledger.UPLOAD, ledger.DEVICE)]
    assert shares == pytest.approx([0.5, 0.2, 0.3], rel=0.1)


def test_a_wait_for_queued_steps_goes_to_their_sync_and_not_to_the_read():
    """Steps that were queued at 1 and 2 run until 20 and 30, and the read's own graph until 35."""
    executions = [(20.0, 19e9), (30.0, 28e9), (35.0, 32e9)]
    samples_of = {"ExecuteTime": (3, executions), "TransferFromDeviceTime": (1, [(35.0, 32e9)])}
    timers = Timers(types.SimpleNamespace(samples=lambda name: samples_of.get(name, (0, []))))
    timers.update(0)
    read, sync = (("main", "train.py", 9),), (("main", "train.py", 5),)
    place = Whereabouts(read, ("train.py", 9), 1, read)
    samples = [
        parts.Sample(at, at + 1, place, 0, False, 0, 0, ran_a_graph=True) for at in range(3, 35)
    ]
    stretch = ledger.Sums()
    readings = parts.Classifier(timers, dumps=False).read(samples, lambda _: sync)
    for sample, reading in zip(samples, readings, strict=True):
        parts.book(stretch, sample, reading, sample.start, sample.end)
    waits = {trail: each[ledger.DEVICE] for trail, each in stretch.trails.seconds.items()}
    assert waits == {sync: 27, read: 5}


def test_samples_from_one_long_call_are_merged_without_losing_time():
    place = Whereabouts((), ("train.py", 1), 1)
    positions = ["trace", *["compile"] * 100]
    samples = [parts.Sample(at, at + 1, place, one, True, 1, 0) for at, one in enumerate(positions)]
    fewer = parts.halved(samples)
    assert len(fewer) == 52
    assert sum(one.end - one.start for one in fewer) == sum(one.cpu for one in fewer) == 101


def test_a_loader_that_syncs_before_each_batch_counts_the_updates():
    """As under the Trainer, which fetches two batches and then works on both."""
    syncs, grad_ops, graphs, counts = Syncs(), 0, 0, itertools.count(1)

    def sync(ran):
        nonlocal graphs
        graphs += ran
        syncs.add(next(counts), sys._getframe(), grad_ops, graphs)

    for update in range(12):
        for batch in range(2):
            sync(ran=update and not batch)
        grad_ops += 50
    for _ in range(30):
        sync(ran=True)
    evaluation, loader = syncs.saved()
    assert (loader["with_grad"], loader["without_grad"], loader["is_pending"]) == (11, 0, True)
    assert evaluation["without_grad"] == 29


def test_skipped_syncs_are_counted_as_steps_unless_autograd_says_otherwise(monkeypatch):
    syncs, now = Syncs(), 0
    monkeypatch.setattr("xlalog.capture.probe.watchers.steps.syncs.time.time", lambda: now)
    # The sync that is heard, and the steps so far. Twenty syncs of an evaluation follow the 150th.
    heard = [(count, count) for count in range(1, 13)] + [(100, 100), (200, 180)]
    for count, steps in heard:
        now = count / 1000
        assert syncs.is_steady or count <= 12
        syncs.add(count, sys._getframe(), 7 * steps, count)
    syncs.end_step()
    assert syncs.saved()[0]["with_grad"] == len(syncs.step_ends) == 180
    assert syncs.step_ends == sorted(syncs.step_ends)


def test_trails_with_little_time_are_added_to_their_callers():
    trails, main = ledger.Trails(), ("main", "train.py", 3)
    for line in range(5000):
        step = ledger.Trails()
        step.add((("forward", "model.py", line), main), ledger.HOST, 0.001)
        step.add((("save", "model.py", 1), main), ledger.HOST, 0.001)
        trails.absorb(step)
    assert len(trails.seconds) <= 2001
    saved = {one["frames"][0]["function"]: one["parts"][ledger.HOST] for one in trails.saved()}
    assert saved == pytest.approx({"main": 5, "save": 5})


def test_compilations_are_counted_past_a_clearing_of_the_counters():
    counters = {"UncachedCompile": 1}
    runtime = Runtime(types.SimpleNamespace(_xla_counter_value=counters.get))
    runtime.before_counters_clear()
    counters["UncachedCompile"] = 1
    assert runtime.cache_misses() == 2


def test_a_ledger_keeps_warm_up_apart_and_its_bars_few_and_whole():
    book = ledger.Ledger(most_bars=20)
    for step in range(1, 1001):
        book.open.add(((), ""), ledger.HOST, 1.0)
        book.open.compiled = step in (1, 2, 500)
        book.close(1)
    saved = book.saved()
    assert (saved["quiet"]["steps"], saved["compiling"]["steps"]) == (997, 1)
    bars = saved["bars"]
    assert 10 <= len(bars) <= 20
    assert [bar[:2] for bar in bars[:3]] == [[1, 1], [2, 1], [3, 1]]
    assert [first + steps for first, steps, _ in bars] == [bar[0] for bar in bars[1:]] + [1001]
    assert all(parts[ledger.HOST] == steps for _, steps, parts in bars)


@pytest.mark.parametrize(("in_the_probe", "measured"), [(9, 7), (1, 9)])
def test_early_steps_that_following_has_swamped_are_warm_up(in_the_probe, measured):
    """Of ten samples in each of the second and third steps, so many find the profile function."""
    timers, book = Timers(types.SimpleNamespace(samples=lambda _: (0, []))), ledger.Ledger(20)
    for step in range(1, 11):
        is_followed = step in (2, 3)
        for at in range(10):
            place = Whereabouts((), ("train.py", 1), 1, is_ours=is_followed and at < in_the_probe)
            sample = parts.Sample(0, 1, place, at, True, 1, 0, is_followed=is_followed)
            (reading,) = parts.Classifier(timers, dumps=False).read([sample], lambda _: None)
            parts.book(book.open, sample, reading, 0, 1)
        book.close(1)
    assert book.saved()["quiet"]["steps"] == measured


def test_a_step_that_spans_a_notebooks_idle_time_is_left_out():
    book = ledger.Ledger(most_bars=20)
    for seconds in (1, 1, 1, 600, 1):
        if seconds == 600:
            book.interrupt()
        book.open.add(((), ""), ledger.HOST, seconds)
        book.close(1)
    assert (book.without_grad.quiet.steps, book.without_grad.quiet.parts[ledger.HOST]) == (3, 3)


def one_byte_set(at):
    data = bytearray(1 << 20)
    data[at] = 1
    return HostData((len(data),), len(data), memoryview(data))


@pytest.mark.parametrize(
    ("turns", "repeats"),
    [
        pytest.param([[0]] * 5, 1, id="the same data"),
        pytest.param([[0, 0, 1]] * 5 + [[0]], 3, id="several a step"),
        pytest.param([[0, n] for n in range(1, 6)], 1, id="beside fresh data"),
        pytest.param([[0]] * 2, 0, id="too few turns"),
        pytest.param([[n] for n in range(5)], 0, id="fresh data"),
        pytest.param([[5000 + n] for n in range(5)], 0, id="fresh data that looks alike"),
        pytest.param([[0], [1]] * 3, 0, id="two batches in turn"),
        pytest.param([[0]] * 4 + [[1]], 0, id="a batch used for a few steps"),
    ],
)
def test_only_data_that_comes_in_every_turn_is_repeated(turns, repeats):
    seen = Sightings(one_byte_set(0), 0)
    for turn, sent in enumerate(turns):
        for at in sent:
            seen.add(one_byte_set(at), turn)
    assert seen.repeats == repeats
