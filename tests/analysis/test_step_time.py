"""The breakdown of a step, and the findings that come of it, on samples built to order."""

import dataclasses

import pytest
from support import SITE, SYNC, counter, ir, metric, problems, section, step_graph, user

import xlalog
from xlalog.analysis.build import build_report
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.findings.input_wait import (
    INPUT_SECONDS,
    INPUT_SHARE,
    PREFETCHED_STEPS,
    STARTING_SECONDS,
)
from xlalog.analysis.findings.repeated_upload import UPLOAD_BYTES, UPLOAD_RATE
from xlalog.analysis.findings.slow_tracing import (
    HOST_SHARE,
    LOOP_LINES,
    LOOP_NODE_SHARE,
    LOOP_NODES,
    LOOP_TIME_SHARE,
    LOOP_TURNS,
)
from xlalog.analysis.time.breakdown import STRAGGLER_SECONDS, STRAGGLER_SHARE
from xlalog.analysis.time.from_metrics import IDLE_EXECUTIONS, IDLE_SECONDS, IDLE_SHARE
from xlalog.analysis.time.phases import FEWEST_TIMED_STEPS
from xlalog.model.graph import Frame
from xlalog.model.run import Recorded
from xlalog.model.samples import (
    Doing,
    RepeatedUpload,
    RepeatedUploads,
    StackTime,
    StepSamples,
    Stretch,
    ThreadSamples,
)
from xlalog.model.step_time import Parts
from xlalog.read.load import load

STEPS = 10
FILE = "/home/dev/project/train.py"
STEADY = section(step_graph()) * 12


def at(line, function="main"):
    return (Frame(function, FILE, line),)


def seconds(steps=STEPS, **parts):
    return tuple(parts.get(name, 0) * steps for name in Parts._fields)


def stack(line, doing=Doing.OTHER, steps=STEPS, **parts):
    return StackTime(at(line) if line else (), doing, seconds(steps, **parts))


def stretch(steps=STEPS, busy=0, slowdown=1, stacks=(), fetching=(), **parts):
    running = steps * (parts.get("host", 0) + parts.get("input", 0) * (slowdown > 1))
    sums = seconds(steps, **parts)
    return Stretch(steps, sums, busy * steps, running, running / slowdown, stacks, fetching)


def samples(quiet, compiling=None, executions=False, bars=(), batches=(), workers=()):
    thread = ThreadSamples("CPU:0", executions, False, quiet, compiling or stretch(0), bars)
    return StepSamples((thread,), workers, (), batches)


@pytest.fixture
def analyze(tmp_path):
    """The report on a log, with these facts recorded for ranks 0, 1 and so on."""

    def analyze(*facts, log=STEADY):
        (tmp_path / "graphs.txt").write_text(log)
        run = load([str(tmp_path / "graphs.txt")])
        recorded = tuple(Recorded((str(rank),), fact) for rank, fact in enumerate(facts))
        return build_report(dataclasses.replace(run, recorded=recorded), StackOptions())

    return analyze


def waiting(wait, host=0.01, doing=Doing.LOADER, steps=STEPS, **more):
    return stretch(
        steps,
        input=wait,
        host=host,
        stacks=(stack(15, doing, steps, input=wait),),
        fetching=(stack(5, doing, steps, input=wait),),
        **more,
    )


def test_a_healthy_job_gets_its_mean_step_and_costliest_lines(analyze):
    stacks = (stack(11, host=0.01), stack(12, host=0.03), stack(20, device=0.2))
    report = analyze(samples(stretch(host=0.04, device=0.2, capture=0.1, busy=0.22, stacks=stacks)))
    time = report.time
    assert (report.verdict, time.steps) == ("healthy", STEPS)
    assert time.parts == pytest.approx(Parts(0, 0.04, 0, 0, 0.2, 0.1))
    assert (time.step_seconds, time.device_seconds) == pytest.approx((0.34, 0.22))
    assert [line.location.line for line in time.lines] == [12, 11]
    assert {"input-wait", "slow-tracing", "repeated-upload"} <= set(report.checked)


def test_a_late_compilation_is_warm_up_unless_compiling_is_a_problem(analyze):
    facts = samples(stretch(host=0.01), stretch(host=0.01, compile=1))
    assert analyze(facts).time.parts.compile == 0
    storm = analyze(facts, log="".join(section(step_graph(rows)) for rows in range(2, 22)))
    assert storm.time.parts.compile == pytest.approx(0.5)


def test_a_loop_that_never_syncs_counts_its_executions_into_steps(analyze):
    reads = section(step_graph(), user(12)) + section(step_graph(op="exp"), user(13))
    bars = tuple((first, 1, seconds(1, host=0.01)) for first in range(1, 25))
    time = analyze(samples(stretch(20, host=0.01), executions=True, bars=bars), log=reads * 12).time
    assert (time.steps, time.step_seconds) == (10, pytest.approx(0.02))
    assert [(bar.first, bar.steps) for bar in time.bars] == [(n, 1) for n in range(1, 13)]
    assert time.bars[3].parts.host == pytest.approx(0.02)


def test_metrics_alone_give_what_they_can(tmp_path):
    report = (
        metric("CompileTime", 1, "30s000ms000.000us")
        + metric("ExecuteTime", 100, "20s000ms000.000us")
        + metric("LazyTracing", 9000, "03s000ms000.000us")
        + metric("TransferToDeviceTime", 200, "01s000ms000.000us")
        + counter("MarkStep", 100)
    )
    (tmp_path / "metrics.txt").write_text(report)
    result = xlalog.analyze(tmp_path / "metrics.txt")
    assert (result.time.step_seconds, result.time.device_seconds) == (None, 0.2)
    assert result.time.parts == Parts(host=0.03, upload=0.01)
    assert "input-wait" not in result.checked


def paced(tmp_path, executions, period, timed, more=""):
    """Metrics of a job that ends an execution every `period` seconds, each timed at `timed`."""

    def spelled(seconds):
        minutes, micros = divmod(round(seconds * 1e6), 60_000_000)
        hours, minutes = divmod(minutes, 60)
        rest = f"{micros // 10**6:02}s{micros // 1000 % 1000:03}ms{micros % 1000:03}.000us"
        return f"{hours:02}h{minutes:02}m{rest}"

    (tmp_path / "metrics.txt").write_text(
        more
        + metric("CompileTime", 1, spelled(0.001))
        + f"Metric: ExecuteTime\n  TotalSamples: {executions}\n"
        + f"  Accumulator: {spelled(executions * timed)}\n"
        + f"  ValueRate: {spelled(timed / period)} / second\n  Rate: {1 / period} / second\n"
        + counter("MarkStep", executions)
    )
    return xlalog.analyze(tmp_path / "metrics.txt")


@pytest.mark.parametrize(("timed", "work"), [(0.4, 0.4), (16, 0.5)])
def test_the_queue_is_not_the_devices_work(tmp_path, timed, work):
    assert paced(tmp_path, 50, 0.5, timed).time.device_seconds == pytest.approx(work)


@pytest.mark.parametrize(("period", "kinds"), [(2, []), (40, ["slow-execution"])])
def test_a_long_wait_in_the_queue_is_not_a_slow_graph(tmp_path, period, kinds):
    complaint = (
        "pt-xla-profiler: ExecuteTime too slow: longest instance took 01m04s000ms000.000us.\n"
    )
    assert [one.kind for one in paced(tmp_path, 50, period, 60, complaint).problems] == kinds


@pytest.mark.parametrize(
    ("executions", "period", "share", "is_idle"),
    [
        (1000, 2, IDLE_SHARE * 0.9, True),
        (1000, 2, IDLE_SHARE * 1.1, False),
        (1000, IDLE_SECONDS * 1.1, 0.01, True),
        (1000, IDLE_SECONDS * 0.9, 0.01, False),
        (IDLE_EXECUTIONS, 2, 0.05, True),
        (IDLE_EXECUTIONS - 1, 2, 0.05, False),
    ],
)
def test_an_idle_device_is_not_healthy(tmp_path, executions, period, share, is_idle):
    report = paced(tmp_path, executions, period, period * share)
    assert report.verdict == ("inconclusive" if is_idle else "healthy")


@pytest.mark.parametrize(
    ("quick", "slow", "is_named"),
    [
        (0.1, 0.1 + 0.2 * STRAGGLER_SHARE * 1.1, True),
        (0.1, 0.1 + 0.2 * STRAGGLER_SHARE * 0.9, False),
        (0.001, 0.001 + STRAGGLER_SECONDS * 1.1, True),
        (0.001, 0.001 + STRAGGLER_SECONDS * 0.9, False),
    ],
)
def test_a_straggler_has_more_work_of_its_own(analyze, quick, slow, is_named):
    step = max(2 * quick, slow)
    ranks = [samples(stretch(host=host, device=step - host)) for host in (quick, slow, quick)]
    time = analyze(*ranks).time
    assert (time.straggler and time.straggler[:2]) == (("1", "host") if is_named else None)
    assert time.parts.host == pytest.approx(slow if is_named else quick)


def test_input_wait_names_the_loop_and_the_slow_line(analyze):
    (finding,) = analyze(samples(waiting(0.5))).problems
    assert (finding.kind, finding.line, finding.origin.line) == ("input-wait", 15, 5)
    assert finding.cost.step_seconds == pytest.approx(0.5)
    assert "Give the DataLoader num_workers" in finding.advice


@pytest.mark.parametrize(("method", "is_warned"), [("__iter__", True), ("__getitem__", False)])
def test_workers_would_repeat_an_iterable_dataset(analyze, method, is_warned):
    fetching = (StackTime(at(5, method), Doing.LOADER, seconds(input=0.5)),)
    (finding,) = analyze(samples(waiting(0.5)._replace(fetching=fetching))).problems
    assert ("get_worker_info" in finding.advice) == is_warned


def test_the_slow_line_may_be_in_a_worker(analyze):
    waits = waiting(0.5, doing=Doing.WORKERS)._replace(fetching=(stack(0, Doing.WORKERS, input=1),))
    (finding,) = analyze(samples(waits, workers=(stack(7, Doing.WORKERS, input=1),))).problems
    assert finding.origin.line == 7
    assert "Raise num_workers" in finding.advice


@pytest.mark.parametrize(
    ("quiet", "is_found"),
    [
        (waiting(INPUT_SHARE * 1.05, host=1 - INPUT_SHARE), True),
        (waiting(INPUT_SHARE * 0.95, host=1 - INPUT_SHARE), False),
        (waiting(INPUT_SECONDS * 1.1, host=0.001), True),
        (waiting(INPUT_SECONDS * 0.9, host=0.001), False),
        (waiting(0.5, steps=FEWEST_TIMED_STEPS), True),
        (waiting(0.5, steps=FEWEST_TIMED_STEPS - 1), False),
        (waiting(STARTING_SECONDS / STEPS * 1.1, doing=Doing.STARTING), True),
        (waiting(STARTING_SECONDS / STEPS * 0.9, doing=Doing.STARTING), False),
        pytest.param(waiting(0.5, capture=9), True, id="our own cost hides nothing"),
        pytest.param(waiting(0.5, busy=0.5), False, id="the device is busy meanwhile"),
        pytest.param(waiting(0.05, slowdown=10), False, id="a busy machine"),
    ],
)
def test_when_waiting_for_input_is_a_problem(analyze, quiet, is_found):
    assert problems(analyze(samples(quiet))) == [("input-wait", None, 15)] * is_found


@pytest.mark.parametrize(
    ("batches", "steps", "is_found"),
    [
        ((0.2,) * 20, PREFETCHED_STEPS, True),
        ((0.2,) * 20, PREFETCHED_STEPS + 1, False),
        ((0.09,) * 20, STEPS, False),
        ((0.9,) * 10 + (0.001,) * 10, STEPS, False),
    ],
)
def test_a_slow_loader_is_found_while_its_queue_still_hides_it(analyze, batches, steps, is_found):
    report = analyze(samples(stretch(steps, host=0.05), batches=batches))
    assert [one.kind for one in report.problems] == ["input-wait"] * is_found


def looping(lines, elsewhere=0):
    """A dump in which each of `lines` makes its number of nodes, and other lines a few each."""
    made = [line for line, nodes in lines.items() for _ in range(nodes)]
    made += [1000 + at // 5 for at in range(elsewhere)]
    nodes = [("f32[]", f"aten::neg(%{at})", line) for at, line in enumerate(made)]
    return section(ir(("f32[]", "xla::device_data()", 10), *nodes)) * 12


def tracing(host=0.1, at_line=0.09, **more):
    return samples(stretch(host=host, stacks=(stack(30, host=at_line),), **more))


def lines_of(count, nodes):
    return dict.fromkeys(range(30, 30 + count), nodes)


@pytest.mark.parametrize(
    ("log", "facts", "is_found"),
    [
        (({30: LOOP_NODES},), tracing(), True),
        (({30: LOOP_NODES - 1},), tracing(), False),
        ((lines_of(12, LOOP_TURNS),), tracing(), True),
        ((lines_of(12, LOOP_TURNS - 1),), tracing(), False),
        ((lines_of(LOOP_LINES, 100),), tracing(), True),
        ((lines_of(LOOP_LINES + 1, 100),), tracing(), False),
        (({30: 1000}, int(990 / LOOP_NODE_SHARE) - 1000), tracing(), True),
        (({30: 1000}, int(1010 / LOOP_NODE_SHARE) - 1000), tracing(), False),
        (({30: 1000},), tracing(at_line=0.1 * LOOP_TIME_SHARE * 1.1), True),
        (({30: 1000},), tracing(at_line=0.1 * LOOP_TIME_SHARE * 0.9), False),
        (({30: 1000},), tracing(HOST_SHARE * 1.1, 0.4, device=0.5), True),
        (({30: 1000},), tracing(HOST_SHARE * 0.9, 0.4, device=0.5), False),
    ],
)
def test_when_tracing_is_a_problem(analyze, log, facts, is_found):
    report = analyze(facts, log=looping(*log))
    assert problems(report) == [("slow-tracing", None, 30)] * is_found


def uploads(size, count=1, apart=1.0):
    frames = (Frame("forward", f"{SITE}/models/layers.py", 9), *at(11))
    return RepeatedUploads((RepeatedUpload(frames, (size // 4,), size, count, apart, 0.02),))


@pytest.mark.parametrize(
    ("facts", "is_found"),
    [
        (uploads(UPLOAD_BYTES), True),
        (uploads(UPLOAD_BYTES - 4), False),
        (uploads(UPLOAD_BYTES // 2, count=2), True),
        (uploads(2**30, apart=0.9 / UPLOAD_RATE), True),
        (uploads(2**30, apart=1.1 / UPLOAD_RATE), False),
    ],
)
def test_when_an_upload_is_a_problem(analyze, facts, is_found):
    assert problems(analyze(facts, facts)) == [("repeated-upload", None, 11)] * is_found


READING = (
    section(step_graph(), user(12))
    + section(step_graph(op="exp"), user(13))
    + section(step_graph(op="sin"), SYNC, user(20))
) * 12


def reads(busy):
    stacks = (
        stack(12, Doing.READ, device=0.02),
        stack(13, Doing.READ, device=0.06),
        stack(13, host=0.5),
        stack(0, Doing.READ, device=0.02),
    )
    return samples(stretch(host=0.5, device=0.1, busy=busy, stacks=stacks))


def test_reads_are_ranked_by_their_seconds_and_share_those_without_a_line(analyze):
    found = analyze(reads(busy=0.1), log=READING).problems
    assert [(one.line, round(one.cost.step_seconds, 3)) for one in found] == [
        (13, 0.07),
        (12, 0.03),
    ]


def test_reads_cost_no_more_than_the_device_idles(analyze):
    found = analyze(reads(busy=0.58), log=READING).problems
    assert sum(one.cost.step_seconds for one in found) == pytest.approx(0.02)


def test_samples_that_make_no_sense_do_not_stop_the_report(analyze):
    odd = Stretch(-5, (-1.0, 0, 0, 0, 0, 0), -3, -1, 0, (stack(3, input=-2),), ())
    empty = stretch(5)
    report = analyze(
        samples(odd, empty, bars=((0, 0, seconds()), (-4, -1, seconds()))), samples(empty)
    )
    assert report.verdict == "healthy"
