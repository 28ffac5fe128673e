"""Each edit writes what a reviewer expects, computes the same, and refuses what it cannot prove."""

import json
import subprocess
import sys
import textwrap

import pytest

from xlalog.fixer.edits import (
    both_ways,
    branches,
    masks,
    options,
    reads,
    scalars,
    syncs,
    totals,
    uploads,
    weights,
    wrapping,
)
from xlalog.fixer.source import SourceFile
from xlalog.model.diagnosis import Cure, Edit

START = """\
import torch
import torch.nn.functional as F

torch.manual_seed(0)
device, out, sync = "cpu", [], lambda: None
x, y = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3)
labels, rows, mask = torch.tensor([0, 2, 1, 1]), y[:, 0] > 0, y > 0
"""
END = (
    "\nif 'loss' in dir() and loss.requires_grad:\n    loss.backward()\n    out += [loss, x.grad]\n"
)
RUN = """
import json, sys, torch
def run(program):
    exec(program, names := {})
    return repr([(torch.as_tensor(v).mul(1e4).round() + 0).tolist() for v in names["out"]])
print(json.dumps([list(map(run, pair)) for pair in json.load(sys.stdin)]))
"""


def edited(edit, text, *arguments):
    """The first candidate for the line that is marked, or None."""
    text = textwrap.dedent(text)
    line = next(n for n, one in enumerate(text.splitlines(), 1) if "# here" in one)
    source = SourceFile(text)
    found = next(edit(source, source.statement_at(line), *arguments), None)
    return found and found.text


def in_loop(*lines):
    body = "\n".join(["v = torch.randn(3) * w", *lines])
    return f"w, total = torch.ones(3), 0\nfor step in range(3):\n{textwrap.indent(body, '    ')}"


EXACT = {
    "mean": (masks.mask_as_where, "loss = x[mask].mean()  # here"),
    "log of dropped": (masks.mask_as_where, "loss = (x[mask] * y[mask].log()).sum()  # here"),
    "through a name": (
        masks.mask_as_where,
        "d = x[mask] - y[mask].sqrt()  # here\nloss = (d**2).mean() - 0.8 * d.mean() ** 2",
    ),
    "centred": (masks.mask_as_where, "loss = (x[mask] - x[mask].mean()).square().mean()  # here"),
    "empty mask": (masks.mask_as_where, "loss = x[y > 99].exp().mean()  # here"),
    "inverted": (masks.mask_as_where, "loss = 2 / torch.mean(x[~mask])  # here"),
    "pair loss": (masks.mask_as_where, "loss = F.mse_loss(x[mask], y.log()[mask])  # here"),
    "classes": (masks.mask_as_where, "loss = F.cross_entropy(x[rows], labels[rows])  # here"),
    "fill": (masks.mask_as_where, "z = y\ny[mask] = float('-inf')  # here\nout.append(z)"),
    "assign": (masks.mask_as_where, "z = x * 1\nz[mask] = y[mask].log()  # here\nloss = z.sum()"),
    "add": (masks.mask_as_where, "y[mask] -= 1 - y[mask]  # here\nout.append(y)"),
    "if": (
        branches.branch_as_where,
        "loss = x.sum()\nif loss.item() < 1:  # here\n    loss = loss * 0.5",
    ),
    "if else": (
        branches.branch_as_where,
        "with torch.no_grad():\n    n = y.norm()\n    if not n > 1:  # here\n        z = y\n"
        "    else:\n        z = y / n\nout.append(z)",
    ),
    "clip": (
        branches.branch_as_where,
        "x.sum().backward()\nn = x.grad.norm()\nif n > 99:  # here\n    for p in [x]:\n"
        "        if p.grad is not None:\n            p.grad.mul_(99 / n)\nout.append(x.grad)",
    ),
    "count": (
        scalars.keep_on_device,
        "n = max(1, mask.sum().item())  # here\nloss = (x * mask).sum() / n\nout.append(n)",
    ),
    "scale with no gradient": (
        scalars.keep_on_device,
        "loss = (x / (x.abs().max().item() + 1)).sum()  # here",
    ),
    "norm": (
        scalars.keep_on_device,
        "import math\nfor _ in [0]:\n    n = 0\n    for p in y:\n"
        "        n += p.norm().item() ** 2  # here\n    loss = x.sum() / math.sqrt(n)",
    ),
    "sum of reads": (
        reads.read_after_sync,
        in_loop("total += v.sum().item()  # here", "v *= 2", "sync()") + "\nout.append(total)",
    ),
    "read of a weight": (
        reads.read_after_sync,
        in_loop("out.append(w.tolist())  # here", "w += 1", "sync()"),
    ),
    "read with what follows": (
        reads.read_after_sync,
        in_loop(
            "a = float(v.max())  # here", "total += a", "w = w + 1", "out.append(total)", "sync()"
        ),
    ),
    "read in some steps": (
        reads.read_after_sync,
        in_loop("if step % 2:", "    out.append(v.sum().item())  # here", "w = w + 1", "sync()"),
    ),
    "assert": (
        reads.read_after_sync,
        in_loop("assert not v.isnan().any(), step  # here", "w = w + 1", "sync()", "out.append(w)"),
    ),
    "read after the loop": (
        totals.read_after_loop,
        "class xm:\n    mark_step = list\nxm.mark_step\n"
        + in_loop(
            "total += v.sum().item() * step / 2  # here",
            "u = v.max()",
            "out.append(w[0].item())",
            "w += 1",
            "if step == 1:",
            "    break",
        )
        + "\nout.append(total)",
    ),
    "before the upload": (
        uploads.work_before_upload,
        "y = y.to(device)\nz = y.flip(0)  # here\nout += [y, z]",
    ),
    "upload once": (
        uploads.upload_once,
        "table = torch.randn(3)\nfor i in range(3):\n    out.append(table.to(device)[i])  # here",
    ),
}

REFUSED = {
    "size is used": (masks.mask_as_where, "loss = x[mask].mean() * len(x[mask])  # here"),
    "not pointwise": (masks.mask_as_where, "loss = x[mask].softmax(0).sum()  # here"),
    "mean of a dim": (masks.mask_as_where, "loss = x[rows].mean(0)  # here"),
    "escapes": (masks.mask_as_where, "def f():\n    d = x[mask]  # here\n    return d"),
    "mask changes": (masks.mask_as_where, "d = x[mask]  # here\nmask = ~mask\nloss = d.mean()"),
    "two masks": (masks.mask_as_where, "loss = (x[mask] - y[other]).mean()  # here"),
    "random mask": (masks.mask_as_where, "loss = x[torch.rand(4, 3) > p].mean()  # here"),
    "values to scatter": (masks.mask_as_where, "x[mask] = values  # here"),
    "NaN gradient": (branches.branch_as_where, "if n > 0:  # here\n    n = n / n.abs()"),
    "new gradient": (branches.branch_as_where, "if aux > 1:  # here\n    loss = loss + aux"),
    "NaN guard": (
        branches.branch_as_where,
        "if o.aux.isnan():  # here\n    loss = o.main\nelse:\n    loss = o.main + o.aux",
    ),
    "steers the update": (
        reads.read_after_sync,
        in_loop("if v.item() > 9:  # here", "    group['lr'] = 0", "opt.step()", "sync()"),
    ),
    "flag for a method": (
        reads.read_after_sync,
        in_loop("self.skip = v.item() > 9  # here", "self.update()", "sync()"),
    ),
    "step read late": (
        reads.read_after_sync,
        "def f(self):\n    log.add_scalar('x', x.item(), self.n)  # here\n    self.n += 1",
    ),
    "sum over the run": (
        scalars.keep_on_device,
        in_loop("total += v.item() / world_size()  # here", "v.backward()"),
    ),
    "Python number": (branches.branch_as_where, "k = 1 if loss > 1 else 2  # here"),
    "side effect": (branches.branch_as_where, "if loss > 1:  # here\n    loss = f(loss)"),
    "size": (scalars.keep_on_device, "n = mask.sum().item()  # here\nloss = x[:n].sum() / n"),
    "returned": (scalars.keep_on_device, "def f():\n    return x.sum().item() / 2  # here"),
    "only a sum": (scalars.keep_on_device, "total += x.sum().item()  # here"),
    "value steers": (
        reads.read_after_sync,
        in_loop("k = v.max().item()  # here", "(v * k).backward()", "sync()"),
    ),
    "value stops": (
        reads.read_after_sync,
        in_loop("total += v.item()  # here", "if skip:", "    continue", "sync()"),
    ),
    "check before a save": (
        reads.read_after_sync,
        in_loop("assert v.isfinite()  # here", "opt.step()", "keep(model)", "sync()"),
    ),
    "check that is caught": (
        reads.read_after_sync,
        "try:\n"
        + textwrap.indent(in_loop("assert v.isfinite()  # here", "opt.step()", "sync()"), "    ")
        + "\nfinally:\n    keep(model)",
    ),
    "check that skips": (
        reads.read_after_sync,
        in_loop("if v.isnan():  # here", "    continue", "opt.step()", "sync()"),
    ),
    "check that saves": (
        reads.read_after_sync,
        in_loop("if v.isnan():  # here", "    keep(model)", "    raise E", "opt.step()", "sync()"),
    ),
    "total is shown": (
        totals.read_after_loop,
        in_loop("total += v.item()  # here", "print(total)"),
    ),
    "total of a function": (
        totals.read_after_loop,
        "def show():\n    print(total)\n" + in_loop("total += v.item()  # here", "show()"),
    ),
    "changes between": (
        totals.read_after_loop,
        in_loop("total += v.item()  # here", "v = v * 2", "out.append(v.item())"),
    ),
    "scheduler": (reads.read_after_sync, in_loop("scheduler.step(v.item())  # here", "sync()")),
    "average of weights": (
        reads.read_after_sync,
        in_loop("ema.update(model)  # here", "optimizer.step()", "sync()"),
    ),
    "weight read in some steps": (
        reads.read_after_sync,
        in_loop("if step:", "    out.append(w.item())  # here", "optimizer.step()", "sync()"),
    ),
    "trained module": (
        uploads.work_before_upload,
        "net = Net().to(device)\nSGD(net.parameters())\ny = y.to(device)\nz = net(y)  # here",
    ),
    "used meanwhile": (uploads.work_before_upload, "y = y.to(device)\nf(y)\nz = g(y)  # here"),
    "table changes": (
        uploads.upload_once,
        "t = make()\nfor i in r:\n    t[i] = 0\n    f(t.to(device))  # here",
    ),
    "copy changes": (
        uploads.upload_once,
        "t = make()\nfor i in r:\n    u = t.to(device)  # here\n    u += 1",
    ),
    "has a sync": (syncs.add_sync, in_loop("optimizer.step()  # here", "sync()")),
}


@pytest.fixture(scope="module")
def results():
    pairs = [
        [START + code + END, edited(edit, START + code + END)] for edit, code in EXACT.values()
    ]
    done = subprocess.run(
        [sys.executable, "-c", RUN], input=json.dumps(pairs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(EXACT, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("name", EXACT)
def test_an_edit_is_offered_with_one_comment(name):
    edit, code = EXACT[name]
    text = edited(edit, START + code + END)
    assert text.count("# ") - text.count("# here") == 1
    assert text.startswith(START) and text.endswith(END)


@pytest.mark.live
@pytest.mark.parametrize("name", EXACT)
def test_an_edit_keeps_values_and_gradients(name, results):
    before, after = results[name]
    assert before == after != "[]"


@pytest.mark.parametrize("name", REFUSED)
def test_what_might_change_the_results_is_not_offered(name):
    edit, code = REFUSED[name]
    assert edited(edit, START + code + END) is None


def code_of(text):
    return [line.partition("  #")[0] for line in text.splitlines() if line.strip()[:1] not in "#"]


def test_a_sync_is_added_after_the_update_in_the_files_own_spelling():
    loop = "for b in data:\n    opt.step()\n    opt.zero_grad()\n    print(loss.item())  # here\n"
    assert code_of(edited(syncs.add_sync, f'"""Doc."""\n{loop}')) == [
        '"""Doc."""',
        "import torch_xla",
        "for b in data:",
        "    opt.step()",
        "    opt.zero_grad()",
        "    torch_xla.sync()",
        "    print(loss.item())",
    ]
    assert "xm.mark_step()" in edited(syncs.add_sync, f"d = xm.xla_device()\n{loop}")


def test_a_sync_follows_a_scalers_update_and_comes_before_a_meters():
    calls = ["scaler.step(opt)", "scaler.update()", "opt.zero_grad(set_to_none=True)"]
    lines = [f"    {call}" for call in (*calls, "meter.update(loss.item())  # here")]
    loop = "\n".join(["for b in data:", *lines, ""])
    assert code_of(edited(syncs.add_sync, loop))[-3:] == [
        "    opt.zero_grad(set_to_none=True)",
        "    torch_xla.sync()",
        "    meter.update(loss.item())",
    ]


def test_a_read_in_a_loop_that_a_loader_syncs_gets_a_sync_to_follow():
    loop = "for b in loader:\n    loss = f(b)\n    total += loss.item()  # here\n    opt.step()\n"
    assert code_of(edited(reads.read_after_sync, loop))[-3:] == [
        "    opt.step()",
        "    torch_xla.sync()",
        "    total += loss.item()",
    ]


@pytest.mark.parametrize(
    ("check", "early", "late"),
    [
        (
            ["if not torch.isfinite(v):  # here", "    raise ValueError(f'bad {step}')"],
            ["is_finite = torch.isfinite(v)"],
            ["if not is_finite:", "    raise ValueError(f'bad {step}')"],
        ),
        (
            ["n = v.item()  # here", "if not math.isfinite(n):", "    print(n)", "    sys.exit(1)"],
            [],
            ["n = v.item()", "if not math.isfinite(n):", "    print(n)", "    sys.exit(1)"],
        ),
    ],
)
def test_a_check_that_ends_the_job_moves_unless_a_caller_catches_it(check, early, late):
    update = ["v.backward()", "opt.step()", "sync()"]
    text = edited(reads.read_after_sync, in_loop(*check, *update))
    assert code_of(text) == code_of(in_loop(*early, *update, *late))
    assert edited(reads.read_after_sync, in_loop(*check, *update), False) is None
    tried = f"try:\n{textwrap.indent(in_loop(*check, *update), '    ')}\nexcept "
    assert edited(reads.read_after_sync, tried + "KeyboardInterrupt:\n    pass")
    assert edited(reads.read_after_sync, tried + "Exception:\n    pass") is None


@pytest.mark.parametrize(
    ("lines", "inside"),
    [
        (["if m.any():  # here", "    v += f(x)"], ["if m.any():", "    v = v + f(x)"]),
        (["u = v", "if m.any():  # here", "    v += f(x)"], ["if m.any():", "    v += f(x)"]),
        (
            ["if m.any():  # here", "    a = f(x)", "else:", "    a = 0", "v = v + a"],
            ["if m.any():", "    a = f(x)", "else:", "    a = 0", "v = v + a"],
        ),
    ],
)
def test_a_branch_that_adds_a_term_becomes_a_function(lines, inside):
    text = edited(both_ways.as_function, in_loop(*lines, "v.backward()"), "h")
    function = ["@both_branches", "def either_way(v):", *(f"    {one}" for one in inside)]
    wanted = [*function, "    return v", "v = either_way(v)", "v.backward()"]
    assert code_of(text)[-len(wanted) :] == [f"    {one}" for one in wanted]
    assert edited(both_ways.as_function, text, "h") is None


@pytest.mark.parametrize("body", ["continue", "v.backward()", "self.v = v", "new = v"])
def test_a_branch_that_does_more_stays_as_it_is(body):
    text = in_loop("if m.any():  # here", "    v = v * 2", f"    {body}", "f(v, new)")
    assert edited(both_ways.as_function, text, "h") is None


def test_an_evaluation_syncs_in_each_turn_and_reads_after_its_loop():
    text = "for b in data:\n    loss = f(b)\n    total += loss.item() * len(b)  # here\n"
    assert code_of(edited(totals.read_after_loop, text))[1:] == [
        "unread = []",
        "for b in data:",
        "    loss = f(b)",
        "    unread.append((loss.detach(), len(b)))",
        "    torch_xla.sync()",
        "for value, factor in unread:",
        "    total += value.item() * factor",
    ]


def test_a_read_shows_which_helpers_cannot_apply():
    source = SourceFile(
        "net.eval()\nout = net(x)\nloss = f(out)\nlog(loss.item())\n"
        "if y.max().item():\n    run(net)\n"
    )
    of_model, of_labels = source.statement_at(4), source.statement_at(5)
    assert wrapping.follows_a_model(source, of_model) and not wrapping.may_branch(of_model)
    assert wrapping.may_branch(of_labels) and not wrapping.follows_a_model(source, of_labels)


def test_output_far_from_the_sync_goes_in_a_closure():
    text = (
        "def f(x):\n    for i in r:\n        while x:\n            print(i, x.sum().item())  # here"
    )
    text += "\n            break\n"
    assert "xm.add_step_closure(lambda value, i=i: print(i, value.item()), [x.sum().detach()])" in (
        edited(reads.read_after_sync, text)
    )


def test_a_metric_stays_on_the_cpu():
    text = "m = Mean().to(device)\n" + in_loop("m.update(v)  # here", "sync()") + "\nm.compute()\n"
    lines = code_of(edited(reads.metric_on_cpu, text))
    assert (lines[0], lines[-3:-1]) == ("m = Mean()", ["    sync()", "    m.update(v.cpu())"])
    assert edited(reads.metric_on_cpu, text + "m.update(other)\n") is None


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Opt()  # here", "Opt(fast=True)  # here"),
        ("a.Opt(p, fast=False)  # here", "a.Opt(p, fast=True)  # here"),
        ("Opt(  # here\n    p,\n    q,  # why\n)", "Opt(  # here\n    p,\n    q,\n    fast=True,"),
    ],
)
def test_an_option_is_laid_out_like_its_neighbours(call, expected):
    cure = Cure("id", edit=Edit("f.py", 1, callee="Opt", option="fast", value="True"))
    assert expected in edited(options.set_option, call, cure)


def test_each_inference_mode_of_a_file_becomes_no_grad():
    text = (
        "import torch\n@torch.inference_mode\ndef f():\n    g()  # here\n"
        "with a, torch.inference_mode(True):\n    g()\nwith torch.inference_mode(flag):\n    g()\n"
    )
    wanted = text.replace("inference_mode\n", "no_grad()\n").replace(
        "inference_mode(True)", "no_grad()"
    )
    assert code_of(edited(options.no_grad, text)) == code_of(wanted)


def test_the_optimizer_is_made_after_the_move():
    made, moved = "opt = SGD(net.parameters())", "net.to(device)"
    text = edited(weights.optimizer_after_move, f"{made}  # here\nplan = Plan(opt)\n{moved}\n")
    assert code_of(text) == [moved, made, "plan = Plan(opt)"]
    text = edited(weights.optimizer_after_move, f"{made}  # here\ndevice = get()\n{moved}\n")
    assert code_of(text) == ["device = get()", moved, made]


def test_weights_are_tied_again_by_names_that_can_only_be_names():
    text = "net = Net().to(device)  # here\n"
    tied = edited(weights.tie_again, text, "model.0.weight", "model.head.weight")
    assert code_of(tied)[1] == "net.head.weight = net[0].weight"
    assert edited(weights.tie_again, text, "model.a;exit().b", "model.b") is None


def wrapped(text, *names):
    def edit(source, statement):
        return wrapping.around_statements(source, statement, [statement], names, "xla_helpers")

    return edited(edit, text)


def test_a_helper_keeps_tabs_line_ends_and_long_strings():
    text = 'import os\r\nfor i in r:\r\n\t# Mine.\r\n\tf("""a\r\n b""")  # here\r\n\tg()\r\n'
    source = SourceFile(text)
    statement = source.statement_at(4)
    (found,) = wrapping.around_statements(source, statement, [statement], ["host_copies"], "h")
    assert found.text.startswith(
        "import os\r\nfrom h import host_copies\r\nfor i in r:\r\n\t# Mine"
    )
    assert '\twith host_copies():\r\n\t\tf("""a\r\n b""")  # here\r\n\tg()\r\n' in found.text


def test_a_helper_is_not_put_around_code_that_pauses():
    assert wrapped("async def f():\n    await g()  # here\n", "host_copies") is None


def test_a_second_helper_joins_the_first():
    once = wrapped("f()  # here\n", "host_copies")
    assert code_of(wrapped(once, "deferred_masks")) == [
        "from xla_helpers import deferred_masks, host_copies",
        "with host_copies(), deferred_masks():",
        "    f()",
    ]
    assert wrapped(once, "host_copies") is None


def test_a_trained_model_and_its_optimizer_are_never_sent_to_the_cpu():
    source = SourceFile(
        "o = SGD(net.parameters())\no.zero_grad()\no.step(criterion(net(x.abs())))\n"
    )
    calls = wrapping.calls_to_wrap(source, source.statement_at(3), ["forward", "step"])
    assert [source.code(call.func) for call in calls] == ["criterion"]
    source = SourceFile("o = SGD(net.parameters())\nevaluate(net, data)\n")
    assert wrapping.calls_to_wrap(source, source.statement_at(2), ["evaluate"]) == []
