"""How far apart two runs' digests are, tensor by tensor."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.results import END, Digest, Digests, Role, Track

ROUNDING = {"float32": 4e-5, "float16": 4e-3, "bfloat16": 2e-2}
"""The relative difference that another order of the same sums may make in a first step: a few
units in the last place for the 16-bit types, and some hundreds for float32, whose long sums round
at each term. It is allowed to grow with the square root of the step."""
GRADIENT_FACTOR = 4
"""A gradient gets this many times as much, since its terms largely cancel, as in a norm layer."""
SMALLEST_SCALE = 1e-2
"""A loss or a metric nearer to 0 than this is taken for a difference of larger numbers, and keeps
their rounding."""
FAINT_MARGIN = 3
"""Adam moves a weight by a whole step even if its gradient is only rounding, so such weights may go
opposite ways. Twice the way covers that, and the rest is for the error of the digests."""


class Gap(NamedTuple):
    """One comparison. `difference` and `tolerance` are relative. What was printed has no `role`.

    `values` are the two numbers, of a scalar. `lacking` is for a tensor that one run does not have.
    One that `has_slack` may have been moved by gradients that are only rounding.
    """

    role: Role | None
    name: str
    step: int | None
    difference: float
    tolerance: float
    values: tuple[str, str] | None = None
    is_at_end: bool = False
    lacking: str | None = None
    has_slack: bool = False

    @property
    def is_real(self) -> bool:
        return self.difference > self.tolerance


def distance(one: Digest, other: Digest) -> float:
    """An estimate from the projections. The norms give a floor, and a way to miss less."""
    ours, theirs = one.numbers, other.numbers
    if (one.size, one.unusual, len(ours)) != (other.size, other.unusual, len(theirs)):
        return math.inf
    return max(math.dist(ours[1:], theirs[1:]), abs(ours[0] - theirs[0]))


class RunTracks:
    """One run's tracks. A run that was stopped has no end that the other could be held against."""

    def __init__(self, digests: Digests, is_cut: bool) -> None:
        self.tracks = [
            track._replace(digests=tuple(_usable(track, is_cut))) for track in digests.tracks
        ]
        gradients = [track for track in self.tracks if track.role == Role.GRADIENT]
        self._faint = {
            one.name: max((d.faint for d in one.digests), default=0) for one in gradients
        }
        totals: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for digest in (digest for track in gradients for digest in track.digests):
            totals[digest.at][0] += digest.numbers[0] ** 2
            totals[digest.at][1] += digest.size
        self.typical_gradient = {at: math.sqrt(s / max(n, 1)) for at, (s, n) in totals.items()}

    def of(self, role: Role) -> list[Track]:
        return [track for track in self.tracks if track.role == role]

    def slack(self, track: Track) -> float:
        """How far rounding in gradients may have moved a tensor. A norm layer's running mean takes
        on the bias before it, whose gradient is nothing but rounding."""
        if track.role == Role.BUFFER:
            return max(
                (self.slack(one) for one in self.of(Role.WEIGHT) if one.dims == track.dims),
                default=0,
            )
        share = self._faint.get(track.name, 0) if track.role == Role.WEIGHT else 0
        return share and FAINT_MARGIN * math.sqrt(abs(share)) * _travel(track)


def _usable(track: Track, is_cut: bool) -> Iterator[Digest]:
    for digest in (digest for digest in track.digests if digest.numbers):
        if digest.at != END or not is_cut:
            yield digest
        elif track.role == Role.WEIGHT:
            yield digest._replace(at=digest.step)


def _travel(track: Track) -> float:
    """The farthest that it got from where it began."""
    ways = (distance(track.digests[0], digest) for digest in track.digests)
    return max(filter(math.isfinite, ways), default=0)


def changes(track: Track) -> bool:
    return any(distance(track.digests[0], digest) for digest in track.digests)


class Pairing:
    """Tensors are paired by shape and then by value, since an edit may rename or move them."""

    def __init__(self, before: Digests, after: Digests, rounding: float, is_cut: bool) -> None:
        self.before, self.after = RunTracks(before, is_cut), RunTracks(after, is_cut)
        self._rounding, self._is_cut = rounding, is_cut

    def gaps(self) -> Iterator[Gap]:
        for role in (Role.WEIGHT, Role.BUFFER, Role.GRADIENT):
            yield from self._tensors(role)
        for ours, theirs in zip(self.before.of(Role.LOSS), self.after.of(Role.LOSS), strict=False):
            if [one.step for one in ours.digests[:4]] == [one.step for one in theirs.digests[:4]]:
                yield from self._between(ours, theirs)
        yield from self._reads()

    def _tensors(self, role: Role) -> Iterator[Gap]:
        ours, theirs = self.before.of(role), self.after.of(role)
        for must_agree, by_name in ((True, True), (True, False), (False, True), (False, False)):
            for one in list(ours):
                for other in theirs:
                    if one.dims != other.dims or (by_name and one.name != other.name):
                        continue
                    if not (must_agree and any(gap.is_real for gap in self._between(one, other))):
                        yield from self._between(one, other)
                        ours.remove(one)
                        theirs.remove(other)
                        break
        # A cure may add a buffer, such as a cache, and a constant may come or go.
        lone = [(one, "second") for one in ours]
        lone += [(one, "first") for one in theirs if role != Role.BUFFER]
        for track, lacking in lone:
            if role != Role.GRADIENT and changes(track):
                step = next(d.step for d in track.digests if distance(track.digests[0], d))
                yield Gap(role, track.name, step, math.inf, 0, lacking=lacking)

    def _reads(self) -> Iterator[Gap]:
        """A cure may drop, add or move a read. So one counts against it only if the other run has
        a read of the same kind, as often, and neither has its like in value."""
        ours, theirs = self.before.of(Role.READ), self.after.of(Role.READ)
        alike = [(one, other) for one in ours for other in theirs if self._alike(one, other)]
        matched: set[int] = set()
        for one, other in alike:
            if not any(gap.is_real for gap in self._between(one, other)):
                matched |= {id(one), id(other)}
                yield from self._between(one, other)
        for one, other in alike:
            if not matched & {id(one), id(other)}:
                yield from self._between(one, other)

    def _alike(self, one: Track, other: Track) -> bool:
        sizes, other_sizes = ([digest.size for digest in t.digests] for t in (one, other))
        common = min(len(sizes), len(other_sizes)) if self._is_cut else None
        is_same_kind = ("float" in one.dtype) == ("float" in other.dtype)
        return is_same_kind and one.dtype != "bool" and sizes[:common] == other_sizes[:common]

    def _between(self, one: Track, other: Track) -> Iterator[Gap]:
        theirs = {digest.at: digest for digest in other.digests}
        pairs = [(digest, theirs[digest.at]) for digest in one.digests if digest.at in theirs]
        slack = max(self.before.slack(one), self.after.slack(other))
        is_exact = "float" not in one.dtype and "complex" not in one.dtype
        least = 0.0
        rounding = self._rounding * (GRADIENT_FACTOR if one.role == Role.GRADIENT else 1)
        if one.role in (Role.LOSS, Role.READ):
            least = SMALLEST_SCALE
        # Coarse rounding in the products blurs a weight's updates, but not the weight itself.
        is_updated_finely = one.role == Role.WEIGHT and one.dtype == "float32"
        blur = max(_travel(one), _travel(other)) / 2 if is_updated_finely else math.inf
        for ours, digest in pairs:
            if one.role == Role.GRADIENT:
                least = self.before.typical_gradient[ours.at] * math.sqrt(ours.size)
            scale = max(ours.numbers[0], digest.numbers[0], least) or 1
            step = max(ours.step, digest.step) if one.role != Role.READ else ours.step
            tolerance = 1e-8 if is_exact else rounding * math.sqrt(max(step, 1))
            finest = ROUNDING["float32"] * math.sqrt(max(step, 1))
            tolerance = min(tolerance, finest + blur / scale)
            shows_values = ours.size == digest.size == 1 and one.role in (Role.LOSS, Role.READ)
            yield Gap(
                one.role,
                one.name,
                step,
                distance(ours, digest) / scale,
                tolerance + slack / scale,
                (_value(ours), _value(digest)) if shows_values else None,
                ours.at == END,
                has_slack=slack > 0,
            )


def _value(digest: Digest) -> str:
    return "not finite" if digest.unusual else f"{digest.numbers[-1]:.7g}"
