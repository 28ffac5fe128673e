"""Reduces the errors in a log to root ones: each once, however often it was printed."""

from __future__ import annotations

from xlalog.analysis.code.stacks import Stacks
from xlalog.model.crash import Crash
from xlalog.model.diagnosis import Place
from xlalog.model.error_family import DEATH_NOTICES, STOP_REQUESTS, Family

# No exception causes these signals, so they are worth showing even after another error.
_MEMORY_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL")
_VAGUE = (Family.UNKNOWN, Family.PYTHON, Family.XLA, Family.DYNAMO, *DEATH_NOTICES)


class RootError:
    """`crash` is the printing with the most to tell. `chained` holds errors that came with it."""

    def __init__(self, crash: Crash, place: Place) -> None:
        self.crash = crash
        self.place = place
        self.printings = [crash]
        self.chained: list[Crash] = []

    def add(self, crash: Crash, place: Place) -> None:
        """Take another printing of the same error."""
        self.printings.append(crash)
        memories = [one.memory for one in (self.crash, crash) if one.memory]
        exhausted = self.crash.out_of_memory or crash.out_of_memory
        if _detail(crash, place) > _detail(self.crash, self.place):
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
    def members(self) -> list[Crash]:
        return [self.crash, *self.printings, *self.chained]

    @property
    def family(self) -> Family:
        """The most specific one among its errors."""
        if self.crash.out_of_memory:
            return Family.OUT_OF_MEMORY
        specific = (one.family for one in self.members if one.family not in _VAGUE)
        return next(specific, self.crash.family)

    @property
    def is_death_notice(self) -> bool:
        """Whether it only says that a process died."""
        return bool(self.crash.signal) or self.crash.family in DEATH_NOTICES

    @property
    def is_fatal_signal(self) -> bool:
        """Launchers end the survivors with SIGTERM, so that signal says nothing of the cause."""
        return bool(self.crash.signal) and self.crash.family not in STOP_REQUESTS

    @property
    def follows_a_peer(self) -> bool:
        return self.crash.family == Family.PEER_FAILED

    @property
    def ended_process(self) -> bool:
        return any(one.ended_process for one in self.members)


def _detail(crash: Crash, place: Place) -> tuple[bool, ...]:
    return bool(place.user), bool(crash.frames), crash.ended_process


def _distinct(crashes: tuple[Crash, ...], stacks: Stacks) -> list[RootError]:
    by_gist: dict[str, list[RootError]] = {}
    roots: list[RootError] = []
    previous = None
    for crash in crashes:
        if crash.family == Family.INTERRUPTED:
            continue
        place = stacks.place(crash.frames)
        alike = by_gist.setdefault(crash.gist, [])
        root = next((one for one in alike if _is_reprint(one, crash, place)), None)
        if root:
            root.add(crash, place)
        elif crash.caused_by_previous and previous and not previous.is_death_notice:
            root = previous
            root.chain(crash, place)
        else:
            root = RootError(crash, place)
            alike.append(root)
            roots.append(root)
        previous = root
    return roots


def _is_reprint(root: RootError, crash: Crash, place: Place) -> bool:
    """The same words from another line are another error, unless they were raised again there."""
    both_placed = place.user and root.place.user
    return crash.caused_by_previous or not both_placed or root.place.user == place.user


def _most_telling(notices: list[RootError]) -> RootError:
    """Of several notices that a process died, the one that says most, with the rest attached."""

    def precedence(root: RootError) -> tuple[bool, ...]:
        is_vague = root.family in _VAGUE
        noticed_by_parent = root.crash.family == Family.WORKER_DIED or bool(root.crash.code)
        return (
            not root.is_fatal_signal,
            is_vague,
            root.is_fatal_signal and noticed_by_parent,
            not root.place.user,
        )

    lead, *others = ranked = sorted(notices, key=precedence)
    lead.place = next((root.place for root in ranked if root.place.user), lead.place)
    lead.printings += [root.crash for root in others if root.crash.error == "Signal"]
    lead.chained += [root.crash for root in others if root.crash.error != "Signal"]
    return lead


def root_errors(crashes: tuple[Crash, ...], stacks: Stacks) -> list[RootError]:
    """In the order printed, and then the errors of ranks that only lost contact with another."""
    roots = _distinct(crashes, stacks)
    notices = [root for root in roots if root.is_death_notice or root.follows_a_peer]
    real = [root for root in roots if root not in notices]
    if not real:
        return [_most_telling(notices)] if notices else []
    # An abort in C++ has no traceback. The stack that faulthandler prints for it stands in.
    aborts = (root for root in notices if root.crash.error == "Fatal Python error")
    if abort := next((root for root in aborts if root.place.frames), None):
        for root in real:
            if not root.place.frames:
                root.place = abort.place
                root.crash = root.crash._replace(
                    frames=abort.crash.frames,
                    ended_process=abort.ended_process,
                    in_runtime_thread=abort.crash.in_runtime_thread,
                )
    real[-1].chained += [root.crash for root in notices if root.crash.signal in _MEMORY_FAULTS]
    return real + [root for root in notices if root.follows_a_peer and root.place.user]
