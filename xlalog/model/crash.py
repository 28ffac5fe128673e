"""How a job failed."""

from typing import NamedTuple

from xlalog.model.error_family import Family
from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import Memory

_PROGRAM_ENTRIES = ("<module>", "_run_module_as_main")
_WORKER_ENTRIES = (
    *("_bootstrap", "_bootstrap_inner", "_process_worker", "_wrap", "_start_fn", "_mp_start_fn"),
    "worker",
)


class Crash(NamedTuple):
    """One error as printed.

    `code` holds the source line that the traceback shows for each frame. `caused_by_previous`
    marks a `raise ... from` chain. `handled` says that the log shows the job going on afterwards,
    and `ended_process` that the probe saw a process die of it. Two printings of one error have the
    same `gist`. `last_graph` is the graph that the same log shows last before the error.

    The message may point to the failing op: `op_frames` is the stack that made it, and
    `op_words` the instructions, ops, kernels, dtypes and shapes that the message names.

    `signal` names the signal that the error reports. `in_runtime_thread` says that it struck a
    thread that runs no Python; `frames` is then where the job's own thread stood.
    """

    error: str
    message: str
    frames: Stack = ()
    code: tuple[Source | None, ...] = ()
    rank: str | None = None
    native_frames: int = 0
    memory: Memory | None = None
    caused_by_previous: bool = False
    repeats: int = 1
    handled: bool = False
    out_of_memory: bool = False
    family: Family = Family.UNKNOWN
    gist: str = ""
    signal: str | None = None
    op_frames: Stack = ()
    op_words: tuple[str, ...] = ()
    last_graph: str | None = None
    ended_process: bool = False
    in_runtime_thread: bool = False

    @property
    def text(self) -> str:
        """`ValueError: bad rank`."""
        return f"{self.error}: {self.message}" if self.message else self.error

    @property
    def left_the_script(self) -> bool:
        """Whether its traceback reaches the top of the program, as an uncaught error's does."""
        return bool(self.frames) and self.frames[-1].function in _PROGRAM_ENTRIES

    @property
    def ended_a_worker(self) -> bool:
        """Whether its traceback reaches the top of a thread or of a worker process."""
        return bool(self.frames) and self.frames[-1].function in _WORKER_ENTRIES


@fact("forewarning")
class Forewarning(NamedTuple):
    """A warning of the runtime's that explains a later crash whose own text tells nothing.

    `frames` is the stack of the call that was warned about, if the probe saw it.
    """

    family: Family
    frames: Stack = ()


class NamedTensor(NamedTuple):
    """A tensor that the source line of a traceback's frame names."""

    frame: Frame
    name: Source
    dtype: Name
    shape: tuple[int, ...]
    device: Name


@fact("ending")
class Ending(NamedTuple):
    """How one captured process ended.

    `finished` says that it reached Python's exit handlers, so it was not killed. `raised` says
    that an exception that nothing caught ended its main thread, and `tensors` are its traceback's.
    `status` is its own exit status, unless it was killed or left through `os._exit`.
    """

    finished: bool
    raised: bool
    tensors: tuple[NamedTensor, ...] = ()
    status: int | None = None
