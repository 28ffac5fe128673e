"""Runs `summarise` over many sources: here, in local processes, or on a Dask cluster.

Results come back in the order of the sources, whichever finishes first.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from xlalog.model.errors import InputError
from xlalog.read import limits
from xlalog.read.files.inputs import STDIN, InputFile
from xlalog.read.files.summarise import summarise
from xlalog.read.records import FileSummary

OnRead = Callable[[int], None]

# Below this, starting the processes takes longer than they save.
_WORTH_PROCESSES = 256 * limits.MIB
_WORKER_WAIT = 60


def summaries(
    sources: list[InputFile], jobs: int | None, scheduler: str | None, on_read: OnRead
) -> Iterator[list[FileSummary]]:
    """Each source's summaries. `jobs` of None uses every core if the input is big enough."""
    portable = [source for source in sources if source.size is not None and source.name != STDIN]
    sizes = [source.size or 0 for source in portable]
    if jobs is None:
        jobs = _cores() if sum(sizes) - max(sizes, default=0) >= _WORTH_PROCESSES else 1
    if scheduler:
        elsewhere = _on_cluster(portable, scheduler)
    elif min(jobs, len(portable)) > 1:
        elsewhere = _in_processes(portable, min(jobs, len(portable)))
    else:
        portable, elsewhere = [], iter(())
    sent = set(portable)
    for source in sources:
        if source in sent:
            yield next(elsewhere)
            on_read(source.size or 0)
        else:
            yield summarise(source, on_read)
    next(elsewhere, None)  # Lets it shut its workers down.


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_processes(sources: list[InputFile], jobs: int) -> Iterator[list[FileSummary]]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    pool = ProcessPoolExecutor(jobs)
    try:
        yield from pool.map(summarise, sources)
    except BrokenExecutor:
        raise InputError("a worker process died, perhaps out of memory. Try --jobs 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _summarise_from(source: InputFile, folder: str) -> list[FileSummary]:
    return summarise(source._replace(relative_to=folder))


def _on_cluster(sources: list[InputFile], address: str) -> Iterator[list[FileSummary]]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: install xlalog with its `cluster` extra."
        ) from None
    try:
        with Client(address, timeout=10, set_as_default=False) as client:
            _wait_for_a_worker(client)
            # The scheduler runs a task again when its worker dies. Each result is let go once used.
            waiting = client.map(_summarise_from, sources, folder=os.getcwd(), pure=False)[::-1]
            while waiting:
                yield _result(client, waiting.pop())
    except Exception as error:  # Dask passes on whatever went wrong on a worker.
        raise InputError(
            f"the Dask cluster at {address} failed: {error or type(error).__name__}. Check the "
            "address, and that every worker has this release of xlalog."
        ) from None


def _wait_for_a_worker(client: Any) -> None:
    import distributed

    try:
        client.wait_for_workers(1, timeout=_WORKER_WAIT)
    except distributed.TimeoutError:
        raise InputError(f"it has had no worker for {_WORKER_WAIT} s") from None


def _result(client: Any, future: Any) -> list[FileSummary]:
    """Dask would wait for ever if every worker left. Each wait is longer, for a slow transfer."""
    import distributed

    seconds = _WORKER_WAIT / 4
    while True:
        try:
            return future.result(timeout=seconds)  # type: ignore[no-any-return]
        except distributed.TimeoutError:
            _wait_for_a_worker(client)
            seconds *= 2
