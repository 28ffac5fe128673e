"""The executor's verbose log (`TF_CPP_VMODULE=xla_graph_executor=3`), which times each compile."""

from __future__ import annotations

from xlalog.model.patterns import regex
from xlalog.read.records import Entry, FileSummary, Stream
from xlalog.read.text.reader import Reader

_MESSAGE = regex(
    r"(Compiling|Executing)(?: Dynamo)? IR(?: sharded)? graph hash ([0-9a-f]{1,32}) on "
)
_EPOCH = regex(r"00:00:(\d{10}\.\d{1,9})")
_CLOCK = regex(r"(\d\d):(\d\d):(\d\d\.\d{1,9})")


def _seconds(prefix: str) -> float | None:
    if epoch := _EPOCH.search(prefix):
        return float(epoch[1])
    clock = _CLOCK.search(prefix)
    return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3]) if clock else None


class ExecutorReader(Reader):
    """Each message comes twice, the second time ending in `done!`."""

    ANCHORS = ("graph hash",)

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._started: dict[str, float | None] = {}

    def line(self, text: str, number: int) -> bool:
        found = "graph hash" in text and _MESSAGE.search(text)
        if not found:
            return False
        action, graph = found.groups()
        time = _seconds(text[: min(found.start(), 200)])
        if not text.endswith("done!"):
            self.stream.executor.add(
                Entry("compile" if action == "Compiling" else "execute", graph)
            )
            self.summary.describe(graph)
            self._started[graph] = time
        elif action == "Compiling" and time and (start := self._started.get(graph)):
            self.summary.describe(graph, compile_seconds=(time - start) % 86400)
        return True
