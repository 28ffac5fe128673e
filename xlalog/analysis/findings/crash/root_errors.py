"""Reduces the errors in a log to root ones: each once, however often it was printed."""

from __future__ import annotations

import re

from xlalog.analysis.code.stacks import Place, Stacks
from xlalog.model.crash import Crash

_NOISE = re.compile(
    r"\d+ root error|\[\[|\d+ successful operations|\d+ derived errors|Hint: If you want|\(\d+\) .*"
    r"From /job:|-- Process \d+ terminated|Original Traceback|Additional GRPC error"
)
_PREAMBLE = re.compile(
    r"(?:\(\d+\) |\S+:\d+ ?: |Bad StatusOr access: |Status: |From /job:\S+ ?|[A-Z][A-Z_]{5,}: "
    r"|(?:Not found|Internal|Invalid argument|Resource exhausted|Unavailable|Unknown|Aborted"
    r"|Failed precondition|Unimplemented): |Non-OK-status: .{0,200}? status: |Non-OK-status: \S+$"
    r"|Check failed: .{0,300}?(?:OK|Ok)(?:Status)?\(\)? ?\(|\w+Error: )*"
)
_VARIES = re.compile(r"0x[0-9a-f]+|\d+|\W+")

# Errors that only report that a worker died, or that the user gave up.
_ECHOES = re.compile(
    r"BrokenProcessPool|ProcessExitedException|ProcessRaisedException|ChildFailedError"
    r"|CalledProcessError|SignalException|RemoteTraceback|BrokenPipeError|EOFError|^Signal$"
    r"|^Fatal Python error$"
)
_ECHO_MESSAGE = re.compile(r"[Pp]rocess \d+ terminated with|^$")
# Errors that a process gets once another one has failed.
_FOLLOWS = re.compile(
    r"Failed to meet rendezvous|See root cause above|Cancelled by TearDown|EngineDeadError"
    r"|Connection (?:closed|reset) by peer"
)
# Launchers end the survivors with SIGTERM, so that one tells nothing.
_FATAL_SIGNAL = re.compile(r"\bSIG(?!TERM|INT)[A-Z]{3,4}\b|^Signal: (?!SIG)|^Fatal Python")
_NOT_CRASHES = ("KeyboardInterrupt", "SystemExit", "GeneratorExit")


def message_lines(crash: Crash) -> list[str]:
    """The message without repeats and without the RPC layer's padding."""
    lines = crash.message.partition("\nRecent warning and error logs")[0].split("\n")
    kept = [lines[0], *(line for line in lines[1:] if not _NOISE.match(line))]
    return list(dict.fromkeys(re.sub(r"^\(\d+\) ", "", line) for line in kept if line))


def _gist(crash: Crash) -> str:
    """What makes two printings the same error: its first real words, numbers aside."""
    for line in message_lines(crash):
        preamble = _PREAMBLE.match(line)
        if words := _VARIES.sub("", line[preamble.end() if preamble else 0 :]):
            return words[:48]
    return crash.error


class RootError:
    """`crash` is the printing with the most to tell."""

    def __init__(self, crash: Crash, place: Place) -> None:
        self.crash = crash
        self.place = place
        self.printings = [crash]
        self.chained: list[Crash] = []

    def add(self, crash: Crash, place: Place) -> None:
        self.printings.append(crash)
        memories = [one.memory for one in (self.crash, crash) if one.memory]
        exhausted = self.crash.out_of_memory or crash.out_of_memory
        if (bool(place.user), bool(crash.frames)) > (
            bool(self.place.user),
            bool(self.crash.frames),
        ):
            self.crash, self.place = crash, place
        self.crash = self.crash._replace(out_of_memory=exhausted)
        if memories:
            self.crash = self.crash._replace(memory=max(memories, key=lambda m: len(m.allocations)))

    def chain(self, crash: Crash, place: Place) -> None:
        """Take an error raised while this one was handled. The runtime's own, if any, leads."""
        places = [self.place, place]
        if crash.error == "RuntimeError" != self.crash.error:
            self.crash, crash = crash, self.crash
            places.reverse()
        self.chained.append(crash)
        if crash.out_of_memory:
            self.crash = self.crash._replace(out_of_memory=True)
        self.place = next((one for one in places if one.user), places[0])

    @property
    def is_echo(self) -> bool:
        generic = self.crash.error == "Exception" and _ECHO_MESSAGE.search(self.crash.message)
        return bool(generic or _ECHOES.search(self.crash.error))

    @property
    def follows(self) -> bool:
        return bool(_FOLLOWS.search(f"{self.crash.error}: {self.crash.message}"))


def _distinct(crashes: tuple[Crash, ...], stacks: Stacks) -> list[RootError]:
    by_gist: dict[str, list[RootError]] = {}
    roots: list[RootError] = []
    previous = None
    for crash in crashes:
        if crash.error in _NOT_CRASHES:
            continue
        place = stacks.place(crash.frames)
        same = by_gist.setdefault(_gist(crash), [])
        root = next(
            (
                r
                for r in same
                if crash.caused_by_previous
                or not (place.user and r.place.user)
                or r.place.user == place.user
            ),
            None,
        )
        if root:
            root.add(crash, place)
        elif crash.caused_by_previous and previous and not previous.is_echo:
            root = previous
            root.chain(crash, place)
        else:
            root = RootError(crash, place)
            same.append(root)
            roots.append(root)
        previous = root
    return roots


def _most_telling(hints: list[RootError]) -> RootError:
    """With no error of its own to show, a death is told by its signal and by who noticed it."""

    def precedence(root: RootError) -> tuple[bool, ...]:
        names_signal = _FATAL_SIGNAL.search(f"{root.crash.error}: {root.crash.message}")
        return not names_signal, root.is_echo, not root.place.user

    lead, *others = ranked = sorted(hints, key=precedence)
    lead.place = next((root.place for root in ranked if root.place.user), lead.place)
    lead.chained += [root.crash for root in others if root.crash.error != "Signal"]
    return lead


def root_errors(crashes: tuple[Crash, ...], stacks: Stacks) -> list[RootError]:
    """In the order that they were printed, then the lines at which other ranks felt them."""
    roots = _distinct(crashes, stacks)
    hints = [root for root in roots if root.is_echo or root.follows]
    real = [root for root in roots if not (root.is_echo or root.follows)]
    if not real:
        return [_most_telling(hints)] if hints else []
    # A fatal signal's stack is the only one there is for an abort in C++.
    faults = (r.place for r in hints if r.crash.error == "Fatal Python error" and r.place.frames)
    if stack := next(faults, None):
        for root in real:
            root.place = root.place if root.place.frames else stack
    # An error may have been survived, as in a notebook. These signals never are, nor follow one.
    real[-1].chained += [
        root.crash for root in hints if re.match("SIG(?:SEGV|BUS|ILL)", root.crash.message)
    ]
    return real + [root for root in hints if root.follows and root.place.user]
