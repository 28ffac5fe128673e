"""`pt-xla-profiler:` lines. People trim and retype them, so the words matter and not the prefix."""

from __future__ import annotations

from xlalog.model.metrics import Symptom
from xlalog.model.patterns import regex
from xlalog.read.text.reader import Reader
from xlalog.read.torch_xla.totals import is_fallback
from xlalog.read.torch_xla.units import parse_time

_FREQUENT = regex(
    r"(CompileTime|TransferFrom(?:Server|Device)Time)\W{1,4}too frequent\W{1,5}"
    r"([0-9]{1,12})\D{1,24}([0-9]{1,12})\W{1,3}steps"
)
_SLOW = regex(r"(CompileTime|ExecuteTime) too slow\W{1,5}longest instance took +([\w.]{1,40})")
_OP = regex(r"[A-Za-z_]\w*::[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)?")
_NOT_LOWERED = regex(r"(?:[Oo]p\(s\) not lowered|[Oo]ps not lowered(?=\W{0,2}:))\W{0,6}")
_OPS = regex(r"(?:\w{1,80}::[\w.]+[\s,*`]*(?:and )?)+")


class ProfilerReader(Reader):
    """The numbers are cumulative and repeat after every sync, so the largest stand."""

    ANCHORS = ("too frequent", "too slow", "not lowered")
    _list_is_open = False

    def is_idle(self) -> bool:
        return not self._list_is_open

    def line(self, text: str, number: int) -> bool:
        taken = self._ops(text)
        if " too " in text:
            for found in _FREQUENT.finditer(text):
                metric = found[1].replace("Server", "Device")
                steps = int(found[3])
                taken = self._keep(Symptom(metric, int(found[2]), steps, steady_since=steps))
            for found in _SLOW.finditer(text):
                taken = self._keep(Symptom(found[1], seconds=parse_time(found[2].rstrip("."))))
        return taken

    def _ops(self, text: str) -> bool:
        """The list of ops that were not lowered, which an editor may have wrapped."""
        heading = _NOT_LOWERED.search(text) if "not lowered" in text else None
        listed = (heading or self._list_is_open) and _OPS.match(
            text, heading.end() if heading else 0
        )
        self._list_is_open = bool(listed and listed.end() == len(text) and text.endswith(","))
        if listed:
            self.summary.fallback_ops.update(filter(is_fallback, _OP.findall(listed[0])))
        return bool(listed)

    def _keep(self, symptom: Symptom) -> bool:
        keep_worst(self.summary.symptoms, symptom)
        return True


def keep_worst(symptoms: dict[str, Symptom], new: Symptom) -> None:
    """Add a symptom, unless a worse one of its sort is there."""
    key = f"{new.metric} {'slow' if new.times is None else 'frequent'}"
    old = symptoms.get(key, new)
    if old.times == new.times and old.steps and new.steps:
        since = min(old.steady_since or old.steps, new.steady_since or new.steps)
        new = new._replace(steps=max(old.steps, new.steps), steady_since=since)
    symptoms[key] = max(new, old, key=lambda symptom: symptom.times or symptom.seconds or 0)
