"""What the commands that read logs share: their options, and loading with a progress bar."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from xlalog.model.run import Run

_INPUT_HELP = "A capture folder, log file, archive, bundle or URL, or - for stdin."
_STACKS = "Stacks"
_MANY = "Many ranks"
_POSTING = "Posting"

Input = Annotated[str, typer.Argument(metavar="INPUT", help=_INPUT_HELP, show_default=False)]
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help=f"{_INPUT_HELP} Several make one run.", show_default=False
    ),
]
FullStacks = Annotated[
    bool,
    typer.Option(
        "--full-stacks", help="Cut no frames, and list every site.", rich_help_panel=_STACKS
    ),
]
EntryPoint = Annotated[
    str | None,
    typer.Option(metavar="FUNC", help="Cut stacks below this function.", rich_help_panel=_STACKS),
]
UserCode = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Count these paths as your code. Repeatable.", rich_help_panel=_STACKS
    ),
]
Library = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Count these paths as a library. Repeatable.", rich_help_panel=_STACKS
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Processes that read files. Default: all cores, for big inputs.",
        rich_help_panel=_MANY,
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Read the files on this Dask cluster.", rich_help_panel=_MANY
    ),
]
NoRedact = Annotated[
    bool,
    typer.Option(
        "--no-redact",
        help="Keep home folders, names, addresses and secrets in.",
        rich_help_panel=_POSTING,
    ),
]
NoSource = Annotated[
    bool,
    typer.Option("--no-source", help="Leave out the text of your code.", rich_help_panel=_POSTING),
]


class Progress:
    """A bar on stderr that appears once the work has taken a second, if that is a terminal."""

    def __init__(self) -> None:
        self._state: dict[str, Any] = {"description": "Reading", "completed": 0, "total": None}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Progress:
        if sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        with contextlib.suppress(RuntimeError):  # It never started.
            self._thread.join()

    def read(self, done: int, total: int | None) -> None:
        self._state = {"description": "Reading", "completed": done, "total": total}

    def stage(self, description: str) -> None:
        self._state = self._state | {"description": description}

    def _show(self) -> None:
        if self._done.wait(1):
            return
        from rich import progress
        from rich.console import Console

        columns = (
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeElapsedColumn(),
        )
        bar = progress.Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = bar.add_task(**self._state)
        with bar:
            while not self._done.wait(0.1):
                bar.update(task, **self._state)


@contextlib.contextmanager
def loaded(
    inputs: Sequence[str], jobs: int | None = None, scheduler: str | None = None
) -> Iterator[Run]:
    """The run, with the bar kept up while the block works on it. Print after the block."""
    import xlalog

    with Progress() as progress:
        run = xlalog.load(*inputs, jobs=jobs, scheduler=scheduler, progress=progress.read)
        progress.stage("Analysing")
        yield run
