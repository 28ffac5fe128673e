"""Small logs for the tests of findings."""

from support import SITE, counter, ir, metric, section, step_graph, user

import xlalog
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context

READ = "most likely user code trying to access tensor value before torch_xla.sync"


VECTOR = "f32[8]{0}"


def chain(length, op="tanh"):
    rounds = [(VECTOR, f"aten::{op}(%{at})", 11) for at in range(length)]
    return ir((VECTOR, "xla::device_data()", 10), *rounds, ("f32[]", f"aten::sum(%{length})", 12))


def sliced(start, rows=4):
    return ir(
        (f"f32[{rows},8]{{1,0}}", "xla::device_data()", 10, "device=CPU:0"),
        ("f32[64]{0}", "xla::device_data()", 5, "device=CPU:0"),
        (VECTOR, "xla::select(%1)", 11, f"start={start}", f"end={start + 8}"),
        (f"f32[{rows},8]{{1,0}}", "aten::mul(%0, %2)", 12),
    )


def dump(bodies, *frames):
    return "".join(section(body, *frames) for body in bodies)


STEADY = dump([step_graph()] * 6)


def steps_with_reads(every, *frames):
    read = section(chain(1), *frames or [user(15)])
    return "".join(read * (step % every == 0) + section(step_graph()) for step in range(20))


def tracked(symbol, *frames):
    stack = "".join(f"  {frame}\n" for frame in frames)
    return (
        f"[TAG xla_fallback From Thread 1]\nFrames:\n{stack}\nC++ Frames:\n"
        f"*** Begin stack trace ***\n\tat::_ops::{symbol}::call(at::Tensor const&)\n"
        "*** End stack trace ***\n\n"
    )


def ranks(tmp_path, *dumps):
    for rank, text in enumerate(dumps):
        (tmp_path / f"dump.{rank}").write_text(text)
    return xlalog.analyze(tmp_path / "dump")


def totals(compiles, executions, reads, steps):
    times = {"CompileTime": compiles, "ExecuteTime": executions, "TransferFromDeviceTime": reads}
    return "".join(metric(*pair) for pair in times.items()) + counter("MarkStep", steps)


def read_of(dims):
    body = ir((f"f32[{dims}]", "xla::device_data()", 10), ("f32[]", "aten::norm(%0)", 30))
    return section(body, user(30))


def in_model(line):
    return f"forward ({SITE}/transformers/models/moe/modeling_moe.py:{line})"


def fan(ops, rows=4):
    """An input, and each op applied to it on line 11."""
    shape = f"f32[{rows}]{{0}}"
    return ir((shape, "xla::device_data()", 10), *((shape, f"aten::{op}(%0)", 11) for op in ops))


def context_of(folder, text):
    (folder / "log.txt").write_text(text)
    return Context(xlalog.load(folder / "log.txt"), StackOptions(), None)


def outcome(report, kind="recompile"):
    """The worst that a report says of a kind: problem, note, inconclusive or quiet."""
    found = [finding for finding in report.findings if finding.kind == kind]
    if any(finding.is_problem for finding in found):
        return "problem"
    return "inconclusive" if report.verdict == "inconclusive" else "note" if found else "quiet"
