"""Digests of what a job computed, and whether two runs computed the same."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from xlalog.model.facts import Name, fact
from xlalog.model.terms import Term

END = -1
"""The `at` of a digest that was taken when the job ended."""


class Role(Term):
    """In the order in which a step makes them. `norm` is that of all the gradients together."""

    LOSS = "loss"
    BUFFER = "buffer"
    GRADIENT = "gradient"
    NORM = "norm"
    WEIGHT = "weight"
    READ = "read"


class Digest(NamedTuple):
    """A tensor at one moment: its norm, and then its projections on eight fixed directions.

    Of a tensor of eight values or fewer, the projections are the values. So those of small
    tensors, and of all that the job reads, are text in `private`, which a bundle leaves out.

    `at` pairs it with another run's: the optimizer step, or which loss or read it is. Weights are
    as they were after `step`, and the rest as they were in it. `unusual` counts values that are
    NaN, infinite or huge, which are left out. `faint` is the share of a gradient that is not 0, and
    yet no larger than rounding.
    """

    at: int
    step: int
    size: int
    public: tuple[float, ...] = ()
    private: str = ""
    unusual: int = 0
    faint: float = 0

    @property
    def numbers(self) -> tuple[float, ...]:
        """Empty if they were left out."""
        try:
            return self.public or tuple(map(float, self.private.split()))
        except ValueError:
            return ()


class Track(NamedTuple):
    """One tensor through the run, or all the reads at one place, whose line is then the `name`."""

    role: Role
    name: Name
    dtype: Name
    dims: tuple[int, ...]
    digests: tuple[Digest, ...]


class Digests(NamedTuple):
    """What one process computed.

    `half` is the 16-bit type that it computed in, if any. `generators` has a checksum for the state
    of each source of random numbers on the host. `follows_syncs` says that it drew some on the
    device, where they depend on the number of syncs so far.
    """

    tracks: tuple[Track, ...] = ()
    steps: int = 0
    syncs: int = 0
    half: Literal["bfloat16", "float16"] | None = None
    generators: Mapping[str, int] = {}
    follows_syncs: bool = False


class Form(NamedTuple):
    """Printed lines that differ only in their numbers.

    `key` is a checksum of their words. Each of `labels` has the words around one number, as in
    `took # ms`, and each of `lines` has one line's numbers as they were printed.
    """

    key: int
    labels: tuple[str, ...]
    lines: tuple[str, ...]


@fact("printed")
class Printed(NamedTuple):
    forms: tuple[Form, ...] = ()


class Agreement(Term):
    SAME = "same"
    DIFFER = "differ"
    UNCHECKED = "unchecked"


class Results(NamedTuple):
    """Whether two runs computed the same. `message` says it in a sentence or two.

    `step` and `tensor` say where they first differ. `difference` is relative: there, or the largest
    that was seen if they are the same. `tolerance` is what rounding would have explained.
    """

    verdict: Agreement
    message: str
    step: int | None = None
    tensor: str | None = None
    difference: float | None = None
    tolerance: float | None = None
    compared: tuple[str, ...] = ()

    def as_json(self) -> dict[str, object]:
        return {**self._asdict(), "verdict": self.verdict.value, "compared": list(self.compared)}
