"""`pt-xla-profiler:` lines. People trim and retype them, so the words matter and not the prefix."""

from __future__ import annotations

from xlalog.model import patterns
from xlalog.model.run import SCALAR_READ, Symptom
from xlalog.read.logs.metrics import parse_time
from xlalog.read.logs.reader import Reader

_FREQUENT = patterns.lazy(
    r"(CompileTime|TransferFrom(?:Server|Device)Time)\W{1,4}too frequent\W{1,5}"
    r"([0-9]{1,12})\D{1,24}([0-9]{1,12})\W{1,3}steps"
)
_SLOW = patterns.lazy(
    r"(CompileTime|ExecuteTime) too slow\W{1,5}longest instance took +([\w.]{1,40})"
)
_OP = patterns.lazy(r"aten::[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)?")


class ProfilerReader(Reader):
    """The numbers are cumulative and repeat after every sync, so the largest stand."""

    def line(self, text: str, number: int) -> bool:
        if "not lowered" in text and (ops := _OP.findall(text, text.index("not lowered"))):
            self.summary.fallback_ops.update(op for op in ops if op != SCALAR_READ)
        elif " too " not in text:
            return False
        elif found := _FREQUENT.search(text):
            metric = found[1].replace("Server", "Device")
            self._keep(Symptom(metric, times=int(found[2]), steps=int(found[3])))
        elif found := _SLOW.search(text):
            self._keep(Symptom(found[1], seconds=parse_time(found[2].rstrip(".")) or 0.0))
        else:
            return False
        return True

    def _keep(self, symptom: Symptom) -> None:
        keep_worst(self.summary.symptoms, symptom)


def keep_worst(symptoms: dict[str, Symptom], new: Symptom) -> None:
    """Add a symptom, unless a worse one of its sort is there."""
    key = f"{new.metric} {'slow' if new.times is None else 'frequent'}"
    old = symptoms.get(key, new)
    symptoms[key] = max(new, old, key=lambda symptom: symptom.times or symptom.seconds or 0)
