"""The words for mistakes in sharding."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.graph import Node
from xlalog.model.sharding import SpmdModel, is_mark
from xlalog.model.terms import Reason
from xlalog.model.wording import in_torch_terms, listing, plural, size

if TYPE_CHECKING:
    from xlalog.analysis.findings.sharding.replicas import Replicated
    from xlalog.analysis.findings.sharding.reshards import Resharded


def word(seen: Observation[Any], why: Diagnosis) -> Words:
    if seen.reason == Reason.UNUSED:
        return _unused(seen.facts)
    return _replicated(seen.facts) if seen.reason == Reason.REPLICATED else _resharded(seen.facts)


def _shape(node: Node) -> str:
    return in_torch_terms(node.shape.text(layout=False))


def _unused(model: SpmdModel) -> Words:
    names = listing([one.name for one in model.parameters], 4)
    return Words(
        f"SPMD is on, but no tensor is sharded. All {model.devices:,} devices do the same work on "
        "the same batch, so the job is no faster than on one.",
        [f"Each holds all {size(model.parameter_bytes)} of parameters: {names}."] if names else [],
    )


def _replicated(facts: Replicated) -> Words:
    largest, *others = facts.nodes
    copied, usual = sum(node.shape.bytes for node in facts.nodes), facts.usual
    what = " ".join([*(one.name for one in facts.named[:1]), _shape(largest)])
    what += f" and {len(others):,} more are" if others else " is"
    noun = "weight" if facts.are_weights else "input"
    evidence = [
        f"The graph has {plural(facts.split, f'sharded {noun}')} beside it. Split "
        f"{usual.pieces:,} ways, it would take {size(copied / usual.pieces)} a device."
    ]
    if len(facts.named) > 1:
        evidence.append(f"Not sharded: {listing([one.name for one in facts.named], 4)}.")
    return Words(
        f"{what} copied whole to all {usual.devices:,} devices: {size(copied)}, "
        f"{facts.share:.0%} of the {noun}s on each.",
        evidence,
    )


def _resharded(facts: Resharded) -> Words:
    conflict, source = facts.conflict, facts.conflict.arrives.source
    if conflict.wanted is None:
        clash = "and is cut across its pieces"
    elif not is_mark(conflict.node):
        clash = f"and meets a tensor that is {conflict.wanted}"
    elif conflict.wanted == conflict.arrives.sharding:
        clash = "and is marked with the mesh's axes swapped"
    else:
        clash = f"and is marked {conflict.wanted}"
    evidence = []
    if facts.split_at:
        how = "the mark at" if is_mark(source) else f"the input {_shape(source)}, first used at"
        evidence.append(f"It gets its split from {how} {facts.split_at.place}.")
    amounts = Counter[str]()
    for one in facts.collectives:
        amounts[f"{one.op} at {one.location.place if one.location else '?'}"] += one.shape.bytes
    if each := [f"{what} ({size(amount)})" for what, amount in amounts.most_common()]:
        evidence.append(f"On each device the compiler added {listing(each, 3)}.")
    return Words(
        f"{_shape(conflict.tensor)} arrives {conflict.arrives.sharding} {clash}: "
        f"{size(facts.bytes)} is resharded every step.",
        evidence,
    )
