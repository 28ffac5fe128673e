"""What lies behind wrong numbers, and the usual cure for each op that makes them."""

from __future__ import annotations

import re
from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.model.diagnosis import Diagnosis, Observation, Root, RootKind
from xlalog.model.numbers import Onset, Op, OutOfRange, StaleOptimizer, Untied

_SOFTMAXES = "softmax safe_softmax log_softmax logsumexp".split()
_NEED_POSITIVES = "sqrt rsqrt pow log log2 log10 log1p".split()
_ROUNDING = 1e-3
_BY_OP = {
    "root-at-zero": "sqrt rsqrt pow norm linalg_vector_norm std".split(),
    "log-of-zero": "log log2 log10 log1p xlogy".split(),
    "division-by-zero": ["div", "reciprocal"],
    "overflow-in-exp": ["exp", "expm1"],
    "no-labels": ["nll_loss_forward", "nll_loss2d_forward"],
    "bad-batch": ["upload"],
}


def culprit(onset: Onset) -> Op:
    """NaN often comes of an infinity, which is then at fault, unless it was meant."""
    source = onset.infinity
    if source and (not source.is_on_purpose or source.is_past_bfloat16):
        return source
    is_bad_data = source and source.name == "upload" and plain_name(onset.op) not in _SOFTMAXES
    return source if source and is_bad_data and onset.op.name != "mul" else onset.op


def plain_name(op: Op) -> str:
    """`log_softmax` for `_log_softmax`, and for its gradient `LogSoftmaxBackward0`."""
    name = re.sub(r"Backward\d*$", "", (op.gradient_of or op.name).rpartition("::")[2])
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().lstrip("_")


def is_given_negatives(op: Op) -> bool:
    """Whether a log or a root got more of them than rounding makes. A clamp would hide that bug."""
    low = op.inputs[0].low if op.inputs and not op.gradient_of else None
    if low is None or op.makes != "nan" or op.name not in _NEED_POSITIVES:
        return False
    return float(low) + (op.name == "log1p") < -_ROUNDING


def _cure_id(onset: Onset) -> str | None:
    op = culprit(onset)
    name = plain_name(op)
    if is_given_negatives(op):
        return None
    if op.is_past_bfloat16:
        return "bfloat16-minimum"
    if onset.infinity and op is onset.op:
        return "all-masked" if name in _SOFTMAXES else "mask-times-zero" * (name == "mul") or None
    if name == "mul" and op.is_on_purpose:
        return "mask-times-zero"
    return next((id for id, names in _BY_OP.items() if name in names), None)


def _nan(_: Context, seen: Observation[Any]) -> Diagnosis | None:
    if not isinstance(seen.facts, Onset):
        return None
    id = _cure_id(seen.facts)
    return Diagnosis(cures=(cure(id),) if id else ())


def _out_of_range(_: Context, seen: Observation[Any]) -> Diagnosis | None:
    if not isinstance(stray := seen.facts, OutOfRange):
        return None
    if stray.op.name.startswith("nll_loss"):
        return Diagnosis(cures=(cure("label-in-range", label=stray.index_given),))
    id = "id-in-range" if "embedding" in stray.op.name else "index-in-range"
    return Diagnosis(cures=(cure(id, last=stray.size - 1),))


def _untied(_: Context, seen: Observation[Any]) -> Diagnosis | None:
    if not isinstance(seen.facts, Untied):
        return None
    first, second = map(_as_python, seen.facts.names)
    root = Root(RootKind.LINE, f"untied {second}", seen.place.user)
    return Diagnosis(root, (cure("tie-again", first=first, second=second),))


def _as_python(name: str) -> str:
    """`model[0].weight` for `Net.0.weight`. A model in no global variable goes by its class."""
    return re.sub(r"\.(\d+)(?=\.)", r"[\1]", re.sub(r"^[A-Z][\w#]*", "model", name))


def _stale(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    if not isinstance(seen.facts, StaleOptimizer):
        return None
    moved = context.stacks.place(seen.facts.moved).user
    id = "optimizer-after-move" if seen.facts.moved else "optimizer-last"
    return Diagnosis(cures=(cure(id),), facts=moved)


RULES = (_nan, _out_of_range, _untied, _stale)
