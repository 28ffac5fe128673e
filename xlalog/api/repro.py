"""Turning a failing graph into a small script that fails alike."""

from __future__ import annotations

import json
import os
import pathlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from xlalog.analysis.code.stacks import Stacks
from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import failing_graph
from xlalog.api.common import Globs, Path, Printable, stack_options
from xlalog.api.reports import analyze
from xlalog.api.runs import Input, as_run
from xlalog.capture.command import interpreter
from xlalog.capture.repro import lowering, script, worker
from xlalog.capture.repro.pieces import Program
from xlalog.capture.repro.same_error import Failure
from xlalog.capture.repro.search import NoDevice, OutOfTime, Progress, Reproduction, ReproSearch
from xlalog.capture.repro.trials import Try, TryOutcome
from xlalog.model.errors import OutputError, XlalogError
from xlalog.model.graph import Frame, Stack
from xlalog.model.run import Environment, GraphRecord
from xlalog.model.wording import duration, plural, printable, shorten
from xlalog.read.graphs import proto
from xlalog.report.output import replacing
from xlalog.report.redact import Redactor

TIME_LIMIT = 600.0
_FACTS = "repro.json"
_OUR_FILES = {script.SCRIPT, script.GRAPH, script.INPUTS, worker.GRAPH_TEXT, _FACTS}
_ERROR_LINES, _GRAPH_LINES, _FEW_OPS = 8, 20, 10
_STOPS = {
    "interrupted": "was interrupted",
    "time-limit": "reached its time limit",
    "no-device": "stopped when the device no longer started",
}


class NoReproducer(XlalogError):
    """There is no failing graph, or its error does not come back."""


@dataclass(frozen=True)
class Reproducer(Printable):
    """A folder whose repro.py fails with `error`, using `ops` of the graph's `ops_before` ops.

    `origin` is the user's line that made the op at fault. `stopped` is "time-limit",
    "interrupted" or "no-device" if shrinking was cut short. `removed` names the kinds of thing
    redacted.
    """

    path: str
    error: str
    ops: int
    ops_before: int
    origin: Frame | None
    tries: int
    stopped: str | None
    removed: tuple[str, ...]

    def print(self, file: TextIO) -> None:
        tries = "1 try" if self.tries == 1 else f"{self.tries:,} tries"
        lines = [
            f"Wrote {os.path.join(self.path, script.SCRIPT)}: {self.ops:,} of "
            f"{plural(self.ops_before, 'op')}, after {tries}.",
            "It fails as the job did:",
            *script.quoted(self.error, 3),
        ]
        if self.origin:
            lines.append(_origin_sentence(self.origin))
        if self.stopped:
            lines.append(f"Shrinking {_STOPS[self.stopped]}, so a smaller graph may fail too.")
        if self.removed:
            lines.append(f"Removed: {', '.join(self.removed)}.")
        lines.append(
            "Attach the folder to a bug report. It holds the ops that are left, with any kernel's "
            "body, and none of your scripts or inputs."
        )
        file.write(printable("\n".join(lines)) + "\n")


def repro(
    input: Input,
    output: Path,
    *,
    python: str | None = None,
    time_limit: float = TIME_LIMIT,
    redact: bool = True,
    user_code: Globs = (),
    library: Globs = (),
    progress: Progress | None = None,
) -> Reproducer:
    """Replay the graph that a job died of, shrink it, and write `output`/repro.py.

    `python` is the job's interpreter. After `time_limit` seconds, or on Ctrl-C, the smallest graph
    so far is kept. Raises XlalogError if no graph failed, or if the error does not come back.
    """
    folder, python, run = _usable_folder(output), interpreter(python), as_run(input)
    options = stack_options(False, None, user_code, library)
    failing = failing_graph(Context(run, options, None))
    if failing is None:
        raise NoReproducer(
            "no graph failed in this input, so there is nothing to replay. "
            "`xlalog analyze` says how the job ended."
        )
    report = analyze(run, user_code=user_code, library=library)
    origins = (one.origin for one in report.problems if failing.key in one.graphs)
    blamed = next((origin.frame for origin in origins if origin), None)
    environment, crash, record = run.environment, failing.crash, run.graphs[failing.key]
    # The graph is redacted before any try, so that what is written is just what was seen to fail.
    redactor, message = Redactor(environment) if redact else None, crash.message
    if redactor:
        # A replay must print the message, so words that it shares with the command stay in it.
        message = redactor.text(crash.message)
        environment, crash, blamed = redactor.apply((environment, crash, blamed))
    stacks = Stacks(options, environment.library_paths, [crash.frames])
    failure = Failure(message, crash.signal or environment.signal)
    stopped = None
    with tempfile.TemporaryDirectory(prefix="xlalog-repro-") as scratch:
        search = ReproSearch(
            failure, environment, python, pathlib.Path(scratch), time_limit, progress
        )
        try:
            _search(search, record, message, redactor, blamed)
        except OutOfTime:
            stopped = "time-limit"
        except NoDevice:
            stopped = "no-device"
        except KeyboardInterrupt:
            if search.smallest is None:
                raise
            stopped = "interrupted"
        finally:
            search.stop()
    found = search.smallest
    if found is None or search.first is None:
        raise NoReproducer(_why_not(search.last_trial, python, time_limit))
    origin = _origin(found, stacks, blamed)
    before = search.first.case.ops if record.detail else record.nodes or 1
    removed = redactor.removed if redactor else ()
    result = Reproducer(
        os.fspath(output),
        shorten(crash.text, 3000),
        found.case.ops,
        before,
        origin,
        search.tries,
        stopped,
        removed,
    )
    _write(folder, dict(_files(result, found, environment)))
    return result


def _search(
    search: ReproSearch,
    record: GraphRecord,
    message: str,
    redactor: Redactor | None,
    blamed: Frame | None,
) -> None:
    def is_suspect(stack: Stack) -> bool:
        return any(blamed and frame.place == blamed.place for frame in stack)

    if record.detail and record.detail.form == "proto":
        data = (
            record.detail.export(redactor.text, redactor.leaves_out_constant)
            if redactor
            else record.detail.export(str)
        )
        search.within(Program.of(data), _stacks_of, is_suspect)
        return
    guesses = list(lowering.calls(record.body.parse(), message)) if record.body else []
    if not guesses:
        raise NoReproducer(
            "the input has no HLO proto of the failing graph, so it cannot be replayed. "
            "`xlalog capture` keeps one of each graph that reaches the compiler."
        )
    guesses.sort(key=lambda guess: not is_suspect(guess[0].frames))
    search.among_calls(dict.fromkeys(call for _, call in guesses))


def _origin(found: Reproduction, stacks: Stacks, blamed: Frame | None) -> Frame | None:
    """The line of the last op that is left. With many left, the report's suspect is all we know."""
    lines = [line for stack in found.stacks if (line := stacks.node_place(stack).user)]
    if found.case.ops > _FEW_OPS or any(blamed and line.place == blamed.place for line in lines):
        return blamed
    return next(iter(lines), blamed)


def _stacks_of(hlo_proto: bytes) -> list[Stack]:
    return [node.frames for node in proto.parse(hlo_proto).nodes]


def _why_not(trial: Try | None, python: str, time_limit: float) -> str:
    if trial is None or trial.outcome is TryOutcome.TIMED_OUT:
        return f"the graph had not failed after {duration(time_limit)}. Raise --time-limit."
    if trial.outcome is TryOutcome.PASSED:
        return (
            "the error did not come back: the graph runs here, on zeros. It may need the job's "
            "own device, versions, data or other processes."
        )
    said = shorten(trial.printed.summary, 200).rstrip(".")
    if trial.outcome is TryOutcome.NO_DEVICE:
        said = said if trial.printed.text.strip() else "it gave no answer"
        return (
            f"the device did not start ({said}), so the graph was not tried. End any process that "
            "holds the TPU. A sharded graph needs all its chips on this one host."
        )
    if trial.outcome is TryOutcome.NOT_RUN:
        return f"{python} cannot run the graph ({said}). Name the job's interpreter with --python."
    return f"the error did not come back: the graph fails here in another way ({said})."


def _origin_sentence(origin: Frame) -> str:
    inside = f", in {origin.function}" if origin.function not in ("", "<module>") else ""
    return f"The op at fault was made at {origin.place}{inside}."


def _files(
    result: Reproducer, found: Reproduction, environment: Environment
) -> Iterator[tuple[str, bytes]]:
    versions = [
        f"{name} {version}"
        for name, version in environment.versions.items()
        if name.startswith(("torch", "libtpu"))
    ]
    setting = f" on {environment.device}" if environment.device else ""
    setting += f", with {', '.join(versions)}," if versions else ""
    notes = [f"The job failed{setting} like this:", *script.quoted(result.error, _ERROR_LINES)]
    if result.origin:
        notes += ["", _origin_sentence(result.origin)]
    if found.hlo_text:
        notes += [
            "",
            f"What is left of its {plural(result.ops_before, 'op')} ({worker.GRAPH_TEXT}):",
        ]
        notes += script.graph_listing(found.hlo_text, _GRAPH_LINES)
        yield worker.GRAPH_TEXT, found.hlo_text.encode()
    yield from script.files(found.case, environment, notes).items()
    facts = {
        "error": result.error,
        "ops": result.ops,
        "ops_before": result.ops_before,
        "origin": result.origin and result.origin._asdict(),
        "tries": result.tries,
        "stopped": result.stopped,
        "removed": result.removed,
    }
    yield _FACTS, (json.dumps(facts, indent=2) + "\n").encode()


def _usable_folder(output: Path) -> pathlib.Path:
    """Checked before the work. An earlier reproducer may be replaced, and nothing else."""
    folder = pathlib.Path(output)
    if folder.exists():
        names = set(os.listdir(folder)) - {"__pycache__"} if folder.is_dir() else {folder.name}
        if names and not (_FACTS in names and names <= _OUR_FILES and folder.is_dir()):
            raise OutputError(f"{folder} is not an empty folder. Choose another name after -o.")
    elif not os.access(next(one for one in folder.absolute().parents if one.is_dir()), os.W_OK):
        raise OutputError(
            f"cannot create {folder}: permission denied. Choose another name after -o."
        )
    return folder


def _write(folder: pathlib.Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in _OUR_FILES - files.keys():
            (folder / stale).unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write to {folder}: {error.strerror}.") from None
    for name, data in files.items():
        with replacing(folder / name) as file:
            file.write(data)
