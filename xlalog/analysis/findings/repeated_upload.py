"""The same large tensor goes to the device in every step."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.time.means import judged_ranks
from xlalog.analysis.wording import round_trips
from xlalog.model.diagnosis import Cost, Diagnosis, Observation
from xlalog.model.graph import Stack
from xlalog.model.samples import RepeatedUpload, RepeatedUploads
from xlalog.model.terms import Kind

UPLOAD_BYTES = 4 * 2**20
"""Copying and sending this much takes a millisecond or more of each step, also to a TPU."""
UPLOAD_RATE = 0.4
"""Data that is sent again in fewer of the steps, as for an occasional evaluation, costs little."""


class Resent(NamedTuple):
    """One line sends `bytes` in a step that it has sent before."""

    largest: RepeatedUpload
    bytes: float


def find(context: Context) -> Iterator[Observation[Resent]]:
    # Every rank repeats the same uploads.
    distinct: dict[tuple[Stack, tuple[int, ...]], RepeatedUpload] = {
        (one.frames, one.shape): one
        for uploads in context.run.facts(RepeatedUploads)
        for one in uploads.tensors
    }
    by_line: dict[object, list[tuple[RepeatedUpload, float]]] = defaultdict(list)
    for upload in distinct.values():
        place, rate = context.stacks.place(upload.frames), _share_of_steps(context, upload)
        if rate >= UPLOAD_RATE:
            by_line[place.user or place.library].append((upload, upload.uploads * rate))
    for uploads in by_line.values():
        if sum(upload.size * per_step for upload, per_step in uploads) >= UPLOAD_BYTES:
            yield _observed(context, uploads)


def _share_of_steps(context: Context, upload: RepeatedUpload) -> float:
    """A step may sync several times, as under a loader that syncs too."""
    if not upload.syncs_apart or upload.syncs_apart <= 1:
        return 1
    ranks = max(1, len(context.run.timelines) // len(context.run.facts(RepeatedUploads)))
    syncs_per_step = (context.run.totals.syncs or 0) / ranks / (context.steps or 1)
    return min(1, max(1, round(syncs_per_step)) / upload.syncs_apart)


def _observed(context: Context, uploads: list[tuple[RepeatedUpload, float]]) -> Observation[Resent]:
    largest, _ = max(uploads, key=lambda pair: pair[0].size)
    count = sum(per_step for _, per_step in uploads)
    seconds = sum((upload.seconds or 0) * per_step for upload, per_step in uploads)
    measured = max((rank.settled.parts.upload for rank in judged_ranks(context)), default=0)
    times = round(count * context.steps) if context.steps else None
    return Observation(
        Kind.REPEATED_UPLOAD,
        Resent(largest, sum(upload.size * per_step for upload, per_step in uploads)),
        context.stacks.place(largest.frames),
        cost=Cost(times, "uploads", count, step_seconds=min(seconds, measured or seconds) or None),
    )


def could_show(context: Context) -> bool:
    return bool(judged_ranks(context) or context.run.facts(RepeatedUploads))


FINDER = Finder(
    Kind.REPEATED_UPLOAD,
    find,
    could_show,
    unit_seconds=0.005,
    rules=(lambda *_: Diagnosis(cures=(cure("upload-once"),)),),
    word=round_trips.uploads,
)
