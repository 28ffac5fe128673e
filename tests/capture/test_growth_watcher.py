"""When the probe walks the heap, and what it concludes. A script of counts stands for the job."""

import collections
import json
import random
import weakref
from types import SimpleNamespace

import pytest

from xlalog.capture.probe import heap
from xlalog.capture.probe.watchers import growth
from xlalog.model.memory import TensorGrowth
from xlalog.store import codec

LOGITS = growth._Kind((512, 1024), "torch.float32", 2 << 20)
LOSS = growth._Kind((), "torch.float32", 4)
BATCH = growth._Kind((512, 32), "torch.float32", 64 << 10)


@pytest.fixture
def watch(monkeypatch):
    """Run the watcher over `steps` syncs, at each of which `alive(step)` gives tensors by kind."""

    def run(alive, steps):
        now, counters, walks, saved = {}, collections.Counter(), [], None

        def walk():
            walks.append(counters["MarkStep"])
            return {kind: [None] * number for kind, number in now.items() if number}, 0

        monkeypatch.setattr(growth, "_device_tensors", walk)
        monkeypatch.setattr(growth, "holder_of", lambda _: ("kept", False))
        runtime = SimpleNamespace(counter=counters.__getitem__)
        watcher = growth.Growth(SimpleNamespace(runtime=runtime))
        for step in range(1, steps + 1):
            now = alive(step)
            counters["MarkStep"], counters["CreateXlaTensor"] = step, sum(now.values())
            watcher.at_sync(step, None)
            saved = watcher.facts() or saved
        return walks, saved and codec.load(json.loads(json.dumps(saved)), TensorGrowth)

    return run


def grows(fact):
    piles = fact.piles if fact and not fact.has_stopped else ()
    return any(pile.dims == LOGITS.dims and not pile.is_bounded for pile in piles)


def queued(step, batches=1000):
    """MpDeviceLoader's batches: a sawtooth, which drains at the end of the data."""
    return 2 * min(16 - step % 8, max(0, batches - step))


def test_a_settled_job_is_never_walked(watch):
    assert watch(lambda step: {LOGITS: min(step, 2), BATCH: queued(step)}, 500) == ([], None)


def test_a_list_of_losses_is_walked_ever_more_rarely(watch):
    walks, fact = watch(lambda step: {LOSS: step}, 5000)
    assert len(walks) <= 8
    assert not grows(fact)


@pytest.mark.parametrize("steps", [6, 7, 12, 40, 300])
@pytest.mark.parametrize("losses", [0, 1])
def test_a_leak_is_seen_from_the_sixth_step(watch, steps, losses):
    _, fact = watch(lambda step: {LOGITS: step, LOSS: losses * step}, steps)
    assert grows(fact)
    assert fact.piles[0].added == fact.steps


@pytest.mark.parametrize("every", [2, 3, 10])
@pytest.mark.parametrize("extra", range(4))
def test_a_leak_in_some_steps_only(watch, every, extra):
    assert grows(watch(lambda step: {LOGITS: step // every}, 6 * every + extra)[1])


def test_a_leak_at_random_steps(watch):
    kept = sorted(random.Random(0).sample(range(200), 80))
    assert grows(watch(lambda step: {LOGITS: sum(at < step for at in kept)}, 200)[1])


@pytest.mark.parametrize("steps", [40, 45, 64])
def test_a_leak_beside_a_loader_that_runs_dry(watch, steps):
    assert grows(watch(lambda step: {LOGITS: step, BATCH: queued(step, steps)}, steps)[1])


@pytest.mark.parametrize(("limit", "steps"), [(3, 12), (5, 12), (8, 12), (11, 12), (30, 32)])
@pytest.mark.parametrize("losses", [0, 1])
def test_a_cache_that_fills_up_is_quiet(watch, limit, steps, losses):
    assert not grows(watch(lambda step: {LOGITS: min(step, limit), LOSS: losses * step}, steps)[1])


@pytest.mark.parametrize("steps", [9, 15, 22, 39, 100])
@pytest.mark.parametrize("losses", [0, 1])
def test_a_list_that_each_epoch_empties_is_quiet(watch, steps, losses):
    assert not grows(watch(lambda step: {LOGITS: step % 8, LOSS: losses * step}, steps)[1])


class Thing:
    pass


def test_a_walk_keeps_nothing_alive():
    things = [Thing() for _ in range(3)]
    references = heap.weak_references_to([Thing])
    assert {id(reference()) for reference in references} == set(map(id, things))
    heap.holder_of(references)
    things.clear()
    assert [reference() for reference in references] == [None] * 3


def test_the_holder_is_named_through_a_wrapper():
    meter = Thing()
    meter.outputs = [{"logits": set()} for _ in range(5)]
    meter.latest = collections.deque((set() for _ in range(5)), maxlen=9)
    wrapped = [weakref.ref(one["logits"]) for one in meter.outputs]
    assert heap.holder_of(wrapped) == ("outputs", False)
    assert heap.holder_of(list(map(weakref.ref, meter.latest))) == ("latest", True)


@pytest.mark.parametrize(
    ("switch", "sizes"),
    [("XLA_OTHER", [4, 8, 8]), ("XLA_USE_BF16", [2, 2, 8]), ("XLA_DOWNCAST_BF16", [2, 4, 8])],
)
def test_bytes_are_those_of_the_type_that_the_device_stores(monkeypatch, switch, sizes):
    monkeypatch.setenv(switch, "1")
    tensors = [
        SimpleNamespace(dtype=f"torch.{name}", element_size=lambda size=size: size)
        for name, size in (("float32", 4), ("float64", 8), ("int64", 8))
    ]
    assert list(map(growth._bytes_on_device, tensors)) == sizes
