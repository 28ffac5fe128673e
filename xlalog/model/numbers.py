"""What is recorded about whether a job computes the right thing."""

from typing import Literal, NamedTuple

from xlalog.model.facts import Name, fact
from xlalog.model.graph import Stack
from xlalog.model.results import Digests

NotFinite = Literal["nan", "inf"]


class Untied(NamedTuple):
    """Two parameters that were one until the move at `frames`."""

    names: tuple[Name, Name]
    frames: Stack


class StaleOptimizer(NamedTuple):
    """Of the `held` parameters of an optimizer made at `frames`, `stale` are no longer the model's.

    `untrained` of the model's get gradients and are in no optimizer, and `names` has the first few.
    `moved` is where the stale ones were replaced, if a move did it.
    """

    optimizer: Name
    held: int
    stale: int
    untrained: int
    names: tuple[Name, ...]
    frames: Stack
    moved: Stack


class BadEnd(NamedTuple):
    """What was not finite when the job ended: so many `weights` of those `checked`, or variables
    that hold `losses`. `frames` is where the optimizer steps."""

    weights: int
    checked: int
    names: tuple[Name, ...]
    losses: tuple[Name, ...]
    frames: Stack


class OpInput(NamedTuple):
    """An op's input. Its range is measured only for ops that some values are illegal for."""

    dtype: Name
    dims: tuple[int, ...]
    holds: NotFinite | None = None
    low: str | None = None
    high: str | None = None
    has_zero: bool = False


class Op(NamedTuple):
    """One call, by its name in ATen, or "upload", or "input" for a tensor of unknown origin.

    In the backward pass, `gradient_of` is autograd's name for the node, and `frames` and `module`
    are the forward op's. Its infinity `is_on_purpose` if it was handed in and not computed. One of
    its `constants` `is_past_bfloat16` if it is finite, but rounds to infinity in that type.
    """

    name: Name
    frames: Stack
    step: int
    module: Name | None = None
    gradient_of: Name | None = None
    makes: NotFinite | None = None
    inputs: tuple[OpInput, ...] = ()
    constants: tuple[str, ...] = ()
    is_given: bool = False
    is_on_purpose: bool = False
    is_past_bfloat16: bool = False


class Onset(NamedTuple):
    """The first bad value that reached a loss, a weight or an output, in `step`.

    `op` made it. If that made NaN out of an infinity, `infinity` is the op that made the infinity.
    """

    op: Op
    infinity: Op | None
    reaches: Literal["loss", "weight", "output"]
    weight: Name | None
    step: int


class OutOfRange(NamedTuple):
    op: Op
    index_given: int
    size: int


@fact("numbers")
class Numbers(NamedTuple):
    """Of one process. `checked` says how many of its ops had their values checked.

    `failed` says that the probe met an error, and may have missed something.
    """

    untied: tuple[Untied, ...] = ()
    stale: tuple[StaleOptimizer, ...] = ()
    at_end: BadEnd | None = None
    checked: Literal["none", "some", "all"] = "none"
    onset: Onset | None = None
    out_of_range: tuple[OutOfRange, ...] = ()
    digests: Digests | None = None
    failed: bool = False


@fact("logged-nan")
class LoggedNan(NamedTuple):
    """The first line of a log that shows a value that is not finite.

    `label` is what the line calls it, and is None for a tensor on an XLA device.
    """

    label: Name | None
    value: NotFinite
    line: int


class Curve(NamedTuple):
    """A number by step. A value of None was not finite."""

    name: Literal["loss", "gradient norm"]
    points: tuple[tuple[int, float | None], ...]


class Values(NamedTuple):
    """What `--numbers` saw, for a report. `went_wrong` is the step in which a fault began."""

    curves: tuple[Curve, ...]
    went_wrong: int | None
