"""The phases of a whole run, and comparing two, on samples built to order for a real script."""

import dataclasses

import pytest
from support import SITE, SYNC, ir, section, step_graph, user

import xlalog
from xlalog.analysis.gates import LEAST_MEMORY_RISE, LEAST_SLOWDOWN
from xlalog.analysis.time.breakdown import ONE_LINE_SHARE
from xlalog.analysis.time.phases import SAMPLES_PER_VISIT
from xlalog.analysis.time.whole_run import OTHER_WORK_SHARE
from xlalog.capture.probe.watchers.steps import syntax
from xlalog.model.device_time import DeviceLine, DeviceTime, Work
from xlalog.model.graph import Frame
from xlalog.model.memory import PeakMemory
from xlalog.model.results import Agreement, Results
from xlalog.model.run import Environment, Recorded
from xlalog.model.samples import (
    BlockKind,
    Doing,
    FileBlocks,
    StackTime,
    StepSamples,
    Stretch,
    SyncSite,
    ThreadSamples,
    Visits,
)
from xlalog.model.step_time import Parts

FILE = "/home/dev/project/train.py"
SCRIPT = """\
data = load()  # set-up
for epoch in range(2):
    for step, batch in enumerate(data):
        loss = model(batch)  # forward
        with torch.no_grad():
            teacher(batch)  # teacher
        torch_xla.sync()  # sync
        if step % 4 == 0:
            clip()  # clip
            optimizer.step()  # update
        if step % 10 == 0:
            plot()  # plot
        if is_verbose:
            log()  # log
    with torch.no_grad():
        for batch in held_out:
            out = model(batch)  # held out
            out.max().item()  # first read
            out.min().item()  # second read
    torch.save(model, path)  # save
    trainer.train()  # library
upload(path)  # after
"""
STEPS = 20
SAVE = Frame("save", f"{SITE}/torch/serialization.py", 1)
STEP = Frame("wrapper", f"{SITE}/torch/optim/optimizer.py", 1)


def line(mark):
    return SCRIPT[: SCRIPT.index(f"# {mark}\n")].count("\n") + 1


def at(mark, *inner):
    return (*inner, Frame("main", FILE, line(mark)))


def trail(frames, busy=0, **parts):
    return StackTime(frames, Doing.OTHER, tuple(parts.get(p, 0) for p in Parts._fields), busy)


def stretch(steps, trails):
    parts = tuple(sum(one.parts[part] for one in trails) for part in range(6))
    return Stretch(steps, parts, sum(one.device_busy for one in trails), 0, 0, trails, (), trails)


def graph(last_op):
    product = ("f32[512,512]", "aten::mm(%0, %0)", line("held out"))
    return ir(("f32[512,512]", "xla::device_data()", 1), product, ("f32[]", f"{last_op}(%1)", 1))


TRAINING = section(step_graph(), SYNC, user(line("sync"))) * (STEPS // 2)
READS = section(graph("aten::max"), user(line("first read")))
READS += section(graph("aten::min"), user(line("second read")))
SYNCS = at("sync")
FORWARD = trail(at("forward"), host=2)


@pytest.fixture
def analyze(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    blocks = tuple(
        (a, b, BlockKind(kind)) for a, b, kind in syntax.blocks(str(tmp_path / "train.py"))
    )

    def analyze(*trails, sync=SYNCS, visits=(), log=TRAINING * 2, steps=(0.1,) * STEPS, **more):
        (tmp_path / "graphs.txt").write_text(log)
        thread = ThreadSamples(
            "CPU:0",
            False,
            False,
            stretch(STEPS, trails),
            stretch(0, ()),
            tuple((n, 1, trail((), host=took).parts) for n, took in enumerate(steps, 1)),
            **{"opening": (trail(at("set-up"), host=3, compile=4, capture=1),), **more},
            syncs=(SyncSite(sync, STEPS, 0, False),),
            visits=tuple(Visits(FILE, line(mark), *counts) for mark, *counts in visits),
            seconds_before=5,
        )
        samples = StepSamples((thread,), (), (), (), (FileBlocks(FILE, blocks),), True)
        run = xlalog.load(tmp_path / "graphs.txt")
        return xlalog.analyze(dataclasses.replace(run, recorded=(Recorded(("0",), samples),)))

    return analyze


def recurring(report):
    phases = (one for one in report.run_time.phases if one.name.recurs)
    return {(one.name, one.location.line): pytest.approx(one.seconds) for one in phases}


def evaluating(analyze, seconds=3):
    reads = (trail(at(mark), seconds, device=seconds) for mark in ("first read", "second read"))
    return analyze(
        FORWARD,
        trail(at("teacher"), host=1),
        trail(at("held out"), host=1),
        *reads,
        trail(at("save", SAVE), host=4),
        unmeasured=(trail(at("after"), host=6),),
        log=(TRAINING + READS * 8) * 2,
    )


def test_each_phase_has_its_line_and_the_step_holds_only_training(analyze):
    report = evaluating(analyze)
    assert [
        (one.name, one.location and one.location.line, one.seconds)
        for one in report.run_time.phases
    ] == [
        ("start-up", None, 8),
        ("compiling", None, 4),
        ("training", line("sync"), 3),
        ("evaluation", line("first read"), 7),
        ("saving", line("save"), 4),
        ("ending", None, 6),
        ("xlalog's own cost", None, 1),
    ]
    assert (report.run_time.seconds, report.time.step_seconds) == (33, pytest.approx(3 / STEPS))
    assert {one.location.line for one in report.time.lines} == {line("forward"), line("teacher")}
    assert "The run takes 33 s: 24% start-up, 21% evaluation at train.py:18" in report.render()
    assert report.render("html").count('<rect class="phase-') == 7


def test_the_time_that_no_thread_saw_makes_up_the_wall_time(analyze, monkeypatch):
    load = xlalog.load
    environment = Environment(seconds=17.5)
    monkeypatch.setattr(
        xlalog, "load", lambda p: dataclasses.replace(load(p), environment=environment)
    )
    whole = analyze(FORWARD).run_time
    assert whole.seconds == sum(one.seconds for one in whole.phases) == 17.5


def test_a_read_is_charged_the_work_that_the_next_one_repeats(analyze):
    costs = {one.line: one.cost.step_seconds for one in evaluating(analyze).problems}
    assert costs[line("first read")] - costs[line("second read")] > 0.5 * 3 / STEPS
    assert costs[line("first read")] * STEPS == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("samples", "turns", "seconds", "is_apart"),
    [
        (2 * SAMPLES_PER_VISIT, 2, 1, True),
        pytest.param(2 * SAMPLES_PER_VISIT - 1, 2, 1, False, id="too short to be sure"),
        (500, STEPS // 2, 1, True),
        pytest.param(500, STEPS // 2 + 1, 1, False, id="in most steps"),
        (500, 2, 2.2 * OTHER_WORK_SHARE, True),
        pytest.param(500, 2, 1.9 * OTHER_WORK_SHARE, False, id="slight"),
    ],
)
def test_a_branch_that_few_steps_take_is_a_phase(analyze, samples, turns, seconds, is_apart):
    report = analyze(FORWARD, trail(at("plot"), host=seconds), visits=[("plot", samples, turns)])
    assert (("other work", line("plot")) in recurring(report)) == is_apart


def test_an_update_after_every_few_batches_is_training(analyze):
    update = trail(at("clip"), host=1), trail(at("update", STEP), host=1)
    report = analyze(FORWARD, *update, visits=[("clip", 500, 5), ("update", 500, 5)])
    assert recurring(report) == {("training", line("sync")): 4}


def trainer(*calls):
    path = f"{SITE}/transformers/trainer.py"
    return at("library", *(Frame(name, path, number) for name, number in reversed(calls)))


def test_a_librarys_loop_has_phases_and_its_own_lines(analyze):
    loop = ("train", 1), ("_run_epoch", 10)
    log = ("train", 1), ("_run_epoch", 30), ("_maybe_log_save_evaluate", 50)
    report = analyze(
        trail(trainer(*loop, ("training_step", 21), ("compute_loss", 70)), host=2),
        trail(trainer(*loop, ("training_step", 22)), host=3),
        trail(trainer(("train", 1), ("_run_epoch", 12)), host=1),
        trail(trainer(*log, ("_evaluate", 60)), host=7),
        trail(trainer(*log, ("_save_checkpoint", 80)), host=8),
        sync=trainer(("train", 1), ("_run_epoch", 5)),
    )
    names = {"training": 6, "evaluation": 7, "saving": 8}
    assert recurring(report) == {(name, line("library")): took for name, took in names.items()}
    assert [one.seconds for one in report.time.lines] == [pytest.approx(6 / STEPS)]
    assert [(one.location.file, one.location.line) for one in report.time.library_lines] == [
        ("transformers/trainer.py", number) for number in (22, 21, 12)
    ]


@pytest.mark.parametrize(("factor", "is_opened"), [(1.05, True), (0.95, False)])
def test_only_a_line_that_holds_the_time_is_opened(analyze, factor, is_opened):
    share = ONE_LINE_SHARE * factor
    inside = at("forward", Frame("forward", f"{SITE}/timm/models/vit.py", 9))
    report = analyze(trail(inside, host=share), trail(at("teacher"), host=1 - share))
    assert bool(report.time.library_lines) == is_opened


def test_a_large_upload_is_said_to_be_in_the_devices_time(analyze):
    report = analyze(FORWARD)
    sending = dataclasses.replace(report, time=report.time._replace(uploaded_bytes=2**30))
    assert ["1.00 GiB" in one.render() for one in (report, sending)] == [False, True]


def test_a_comparison_leads_with_the_whole_and_pairs_the_phases(analyze):
    result = xlalog.compare(evaluating(analyze), evaluating(analyze, seconds=0.5))
    lead = " ".join(str(result).split("\n\n")[0].split())
    assert "The run went from 32 s to 27 s" in lead
    assert lead.endswith("Evaluation went from 7.0 s to 2.0 s.")
    assert {"name": "evaluation", "before": 7, "after": 2} in result.to_dict()["phases"]


@pytest.mark.parametrize(
    ("slowdown", "wobble", "fails"),
    [
        (LEAST_SLOWDOWN * 1.1, 0, True),
        (LEAST_SLOWDOWN * 0.9, 0, False),
        (0.3, 0.2, True),
        (0.3, 0.4, False),
        (-0.5, 0, False),
    ],
)
def test_a_slowdown_fails_its_gate_only_beyond_the_noise(analyze, slowdown, wobble, fails):
    steps = (0.1,) * 15 + (0.1 * (1 + wobble),) * 5
    after = analyze(trail(at("forward"), host=2 * (1 + slowdown)), steps=steps)
    assert bool(xlalog.compare(analyze(FORWARD), after).failed_gates(slower=True)) == fails


@pytest.mark.parametrize(("factor", "fails"), [(1.1, True), (0.9, False)])
def test_more_memory_fails_its_gate(analyze, factor, fails):
    sizes = 10**6, round(10**6 * (1 + factor * LEAST_MEMORY_RISE))
    report = analyze(FORWARD)
    runs = (dataclasses.replace(report, peak_memory=PeakMemory("g", n, False)) for n in sizes)
    assert bool(xlalog.compare(*runs).failed_gates(memory=True)) == fails


@pytest.mark.parametrize("gate", ["slower", "memory", "differ"])
def test_a_gate_does_not_pass_on_what_was_not_measured(analyze, gate):
    report = analyze(FORWARD)
    blind = dataclasses.replace(report, run_time=None, peak_memory=None)
    assert xlalog.compare(report, blind).failed_gates(new=False, **{gate: True})


def test_other_results_lead_the_screen_and_fail_any_gate(analyze):
    same = xlalog.compare(analyze(FORWARD), analyze(FORWARD))
    other = dataclasses.replace(same, results=Results(Agreement.DIFFER, "\x1b[2JThe loss differs."))
    assert (same.failed_gates(), other.failed_gates()) == ([], ["the results differ"])
    assert other.failed_gates(new=False) == []
    assert str(other).startswith("0 fixed, 0 new, 0 unchanged, but the results differ")
    assert "loss differs" in other.render("markdown") and "\x1b" not in str(other)
    assert other.to_dict()["results"]["verdict"] == "differ"


def test_the_devices_lines_are_paired_by_their_text(analyze):
    def profiled(number, seconds):
        sort = DeviceLine(Frame("main", FILE, number), False, Work(seconds), "sort", "x.sort()")
        time = DeviceTime(seconds + 1, 2, 1, (), (sort,))
        return dataclasses.replace(analyze(FORWARD), device_time=time)

    rows = [row.split() for row in str(xlalog.compare(profiled(4, 8), profiled(6, 4))).splitlines()]
    assert ["4.0", "s", "2.0", "s", "train.py:6", "x.sort()"] in rows
