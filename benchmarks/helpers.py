"""What each helper of `xlalog fix` adds to a step, and what it saves.

    python benchmarks/helpers.py [NAME ...]

Each faulty step runs as it is, with its helper, and as rewritten by hand. The figures are ratios
of the time of a step after warm-up; the faulty step's includes the compilations that it goes on
causing. The last column is a healthy step inside the helper, against the same step outside it.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch.nn.functional as F
import torch_xla

from xlalog.fixer.helpers.bincount import fixed_bincount
from xlalog.fixer.helpers.branches import both_branches
from xlalog.fixer.helpers.constants import numbers_as_inputs
from xlalog.fixer.helpers.decomposed import decomposed
from xlalog.fixer.helpers.host_copies import host_copies
from xlalog.fixer.helpers.masks.mode import deferred_masks
from xlalog.fixer.helpers.on_cpu import on_cpu

Loss = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]
WARM_UP, STEPS = 4, 30


class Case(NamedTuple):
    helper: Callable[[Loss], Any]
    faulty: Loss
    by_hand: Loss
    around_backward: bool = False


def healthy(out: torch.Tensor, labels: torch.Tensor, step: int) -> torch.Tensor:
    return F.cross_entropy(out, labels)


def masked(out: torch.Tensor, labels: torch.Tensor, step: int, above: int = 20) -> torch.Tensor:
    return F.cross_entropy(out[labels > above], labels[labels > above])


def ignoring(out: torch.Tensor, labels: torch.Tensor, step: int, above: int = 20) -> torch.Tensor:
    return F.cross_entropy(out, labels.masked_fill(labels <= above, -100))


CASES = {
    "deferred_masks": Case(deferred_masks(), masked, ignoring),
    # Another mask, whose sizes the first case has not compiled already.
    "on_cpu": Case(on_cpu, partial(masked, above=40), partial(ignoring, above=40)),
    "host_copies": Case(
        host_copies(),
        lambda out, labels, _: out.square().sum() / (labels > 20).sum().item(),
        lambda out, labels, _: out.square().sum() / (labels > 20).sum(),
    ),
    "decomposed": Case(
        decomposed(),
        lambda out, labels, _: F.huber_loss(out, torch.zeros_like(out)),
        lambda out, labels, _: F.smooth_l1_loss(out, torch.zeros_like(out)),
    ),
    "fixed_bincount": Case(
        fixed_bincount(),
        lambda out, labels, _: (out.mean(0) * out.argmax(1).bincount(minlength=64) / 512).sum(),
        lambda out, labels, _: (out.mean(0) * F.one_hot(out.argmax(1), 64).sum(0) / 512).sum(),
    ),
    "numbers_as_inputs": Case(
        numbers_as_inputs(),
        lambda out, labels, step: out[step].square().mean(),
        lambda out, labels, step: out[torch.tensor([step]).to(out.device)].square().mean(),
        around_backward=True,
    ),
    "both_branches": Case(
        both_branches,
        lambda out, labels, _: out.abs().mean() if out.max() > 1 else out.square().mean(),
        lambda out, labels, _: torch.where(out.max() > 1, out.abs().mean(), out.square().mean()),
    ),
}


def seconds_a_step(loss: Loss, case: Case | None = None) -> float:
    def both_passes(*arguments: Any) -> Any:
        (case.helper(loss) if case and not case.around_backward else loss)(*arguments).backward()

    run = case.helper(both_passes) if case and case.around_backward else both_passes
    torch.manual_seed(0)
    layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 64)
    model = torch.nn.Sequential(*layers).to(torch_xla.device())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            start = time.perf_counter()
        x, labels = torch.randn(512, 256).to("xla"), torch.randint(64, (512,)).to("xla")
        run(model(x), labels, step)
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync(wait=True)
    return (time.perf_counter() - start) / STEPS


def main(names: list[str]) -> None:
    print(f"{'':18}{'faulty / helper':>17}{'helper / by hand':>18}{'on a healthy step':>19}")
    for name in names or CASES:
        case = CASES[name]
        faulty, by_hand, outside = map(seconds_a_step, (case.faulty, case.by_hand, healthy))
        helped, inside = seconds_a_step(case.faulty, case), seconds_a_step(healthy, case)
        print(f"{name:18}{faulty / helped:17.2f}{helped / by_hand:18.2f}{inside / outside:19.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
