"""Stock advice is chosen by the line's own syntax, and spelled for the job's release."""

import dataclasses

import pytest
from built_logs import STEADY, chain, context_of, tracked
from support import SITE, counter, ir, section, step_graph, user

import xlalog
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.findings.slow_tracing import can_compile
from xlalog.analysis.wording import release
from xlalog.model.run import Environment, Recorded, Run, Timeline

FILE = "/home/dev/project/train.py"
READS = (section(chain(1), user(15)) + section(step_graph())) * 8
SELECTS = STEADY + tracked("nonzero", user(15)) * 9


@pytest.fixture
def report(tmp_path):
    def analysed(log, code="", line=15, **environment):
        run = context_of(tmp_path, log).run
        sources = {FILE: "\n" * (line - 1) + code}
        changed = dataclasses.replace(run, sources=sources, environment=Environment(**environment))
        return xlalog.analyze(changed)

    return analysed


@pytest.mark.parametrize(
    ("log", "code", "id", "rewritten"),
    [
        (SELECTS, "loss = err[keep].mean()", "masked-mean", None),
        (SELECTS, "d = err[keep]\nloss = d.mean()", "masked-mean", None),
        (SELECTS, "d = err[keep]\nloss = other.mean()", "keep-full-size", None),
        (SELECTS, "loss = F.nll_loss(out[keep], y[keep])", "masked-loss", None),
        (SELECTS, 'F.nll_loss(out[keep], y[keep], reduction="sum")', "keep-full-size", None),
        (
            SELECTS,
            "s[s < limit] = -1e9  # é",
            "masked-assignment",
            "s.masked_fill_(s < limit, -1e9)  # é",
        ),
        (SELECTS, "s[rows] = 0", "masked-assignment", None),
        (SELECTS, "s[s < 0] = other[s < 0]", "masked-assignment", None),
        (SELECTS, "out[at] = err[keep]", "keep-full-size", None),
        (SELECTS, "at = (t == ticks).nonzero().item()", "position-by-argmax", None),
        (SELECTS, "((((", "keep-full-size", None),
        (READS, "total += loss.item()", "keep-a-total", "total += loss.detach()"),
        (READS, "seen += [loss.item()]", "read-after-sync", None),
        (READS, "elif loss > 1:", "choose-with-where", None),
        (READS, "while loss > 1:", "test-after-sync", None),
        (READS, "y = F.one_hot(f(a, b))", "pass-num-classes", None),
        (READS, "y = F.one_hot(a, int(b))", "read-after-sync", None),
        (READS, "y = table[at]", "use-a-tensor-op", None),
        (READS, 'log(f"{loss}",', "read-after-sync", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_the_cure_fits_the_line(report, log, code, id, rewritten):
    (finding,) = report(log, code).problems
    assert (finding.cure.id, finding.cure.edit and finding.cure.edit.text) == (id, rewritten)


def test_advice_uses_the_users_own_name(report):
    (finding,) = report(SELECTS, "loss = err[self.keep].mean()").problems
    assert "torch.where(self.keep, " in finding.advice


@pytest.mark.parametrize(
    ("call", "rewritten"),
    [
        ("ASGD()", "ASGD(capturable=True)"),
        ("ASGD(é, )", "ASGD(é, capturable=True)"),
        ("ASGD(p, capturable=False, lr=1)", "ASGD(p, capturable=True, lr=1)"),
        ("ASGD(p,\n     capturable=flag)", "capturable=True)"),
        ("ASGD(p,\n     lr=1)", None),
        ("ASGD(p, **options)", None),
    ],
)
def test_an_option_is_written_into_its_call(report, call, rewritten):
    inside = f"_single_tensor_asgd ({SITE}/torch/optim/asgd.py:255)"
    log = (section(chain(1), inside, user(15)) + section(step_graph())) * 8
    (finding,) = report(log, f"Adam(p, capturable=False)\n{call}", line=1).problems
    assert (finding.cure.edit.callee, finding.cure.edit.text) == ("ASGD", rewritten)


@pytest.mark.parametrize(
    ("version", "name"), [("2.3.0", "xm.mark_step()"), ("2.4.0", "torch_xla.sync()")]
)
def test_advice_names_only_what_the_release_has(report, version, name):
    (finding,) = report(READS, versions={"torch_xla": version}).problems
    assert [one for one in ("xm.mark_step()", "torch_xla.sync()") if one in finding.advice] == [
        name
    ]


@pytest.mark.parametrize(("version", "name"), [("2.6.0", "cache_size"), ("2.7.1+cpu", "recompile")])
def test_dynamos_limit_has_the_name_of_its_release(version, name):
    context = Context(
        Run(environment=Environment(versions={"torch": version})), StackOptions(), None
    )
    assert release.respelled(context, "config.recompile_limit") == f"config.{name}_limit"


@pytest.mark.parametrize(
    ("chip", "in_a_process", "expected"),
    [("v3-8", ("0",), False), ("v4-8", ("0",), True), ("", ("0", "1"), False)],
)
def test_replicas_that_are_threads_cannot_compile(chip, in_a_process, expected):
    run = Run(
        timelines=(Timeline("0", (), []), Timeline("1", (), [])),
        environment=Environment(("python",), variables={"TPU_ACCELERATOR_TYPE": chip}),
        recorded=(Recorded(in_a_process, object()),),
    )
    assert can_compile(Context(run, StackOptions(), None)) == expected


@pytest.mark.parametrize(("device", "is_problem"), [("CPU", False), (None, False), ("CUDA", True)])
def test_a_fallback_that_a_tpu_does_not_have_passes_the_gates(report, device, is_problem):
    found = report(STEADY + counter("aten::upsample_bilinear2d_backward", 9), device=device)
    assert [one.is_problem for one in found.findings] == [is_problem]
    assert bool(found.failed_gates("cpu-fallback")) == is_problem


def test_it_does_not_hide_a_real_fallback_beside_it(report):
    ops = "aten::upsample_nearest2d_backward", "aten::lgamma"
    found = report(STEADY + "".join(counter(op, 9) for op in ops), device="CPU")
    assert [(one.ops, one.is_problem) for one in found.findings] == [
        (ops[1:], True),
        (ops[:1], False),
    ]


@pytest.mark.parametrize(("dtype", "notes"), [("s64", [("cpu-fallback", "info", 11)]), ("f32", [])])
def test_a_fallback_that_only_a_tpu_has_gets_a_note(report, dtype, notes):
    dot = ir((f"{dtype}[4]", "xla::device_data()", 10), (f"{dtype}[]", "aten::matmul(%0, %0)", 11))
    found = report(section(dot) * 8 + counter("xla::dot", 8), device="CPU")
    assert [(one.kind, one.severity, one.line) for one in found.findings] == notes


def test_compare_follows_a_root_whose_lines_have_moved(report):
    def job(*lines):
        reads = "".join(section(chain(n), user(at)) for n, (at, _) in enumerate(lines, 1))
        code = [dict(lines).get(at, "") for at in range(1, 40)]
        return report((reads + section(step_graph())) * 8, "\n".join(code), line=1)

    before = job((15, "a = loss.item()"), (16, "b = norm.item()"))
    result = xlalog.compare(before, job((15, "b = norm.item()")))
    assert ([one.line for one in result.fixed], result.new) == ([15], ())
    result = xlalog.compare(before, job((25, "a = float(loss)"), (26, "b = norm.item()")))
    assert sorted((old.line, new.line) for old, new in result.unchanged) == [(15, 25), (16, 26)]
