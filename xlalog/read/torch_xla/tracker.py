"""XLA_FNTRACKER_FILE, with a record for each CPU fallback, and its summary at exit."""

from __future__ import annotations

from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text.reader import Reader, clean_lines
from xlalog.read.torch_xla.syntax import frame_line

_TAG = regex(r"\[TAG (\S{1,200}) From Thread [0-9]+\]$")
_ENTRY = regex(r"FRAME \(count=([0-9]{1,12})\):$")
_UNLOWERED = regex(r'Unlowered Op: "?([\w:.]{1,200})')
_NATIVE_OP = regex(r"at::_ops::(\w{1,200})")
_GENERIC_TAGS = ("xla_fallback", "xla_cpu_fallback")

# C++ joins an op and its overload with `_`: isin_Tensor_Tensor is aten::isin.Tensor_Tensor.
_OVERLOAD = regex(
    r"(?<=.)_((?:[A-Z]|(?:out|self|vec|dim|grad_input|stable|values|int|bin_ct)$|dim_[A-Za-z]).*)"
)


def op_name(symbol: str) -> str:
    """The counter's name for a C++ symbol or an old tracker tag."""
    if "::" in symbol:
        return symbol
    if symbol in ("item", "is_nonzero"):
        symbol = "_local_scalar_dense"
    return "aten::" + (symbol if symbol == "unique_dim" else _OVERLOAD.sub(r".\1", symbol, count=1))


class _Call:
    def __init__(self, calls: int, in_summary: bool) -> None:
        self.calls = calls
        self.in_summary = in_summary
        self.op: str | None = None
        self.is_tag_alone = False
        self.frames: list[Frame] = []
        self.native = False

    def name(self, tag: str) -> None:
        self.op = None if tag in _GENERIC_TAGS else op_name(tag)


class TrackerReader(Reader):
    """From 1.12 the summary counts each call twice, under its tag and under its stack."""

    ANCHORS = ("[TAG ", "FRAME (count=")

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._call: _Call | None = None
        self._known: dict[bytes, tuple[str | None, Stack]] = {}

    def whole(self, buffer: bytes, start: int, end: int, number: int) -> bool:
        record = buffer[start:end]
        self.close()
        if record not in self._known:
            lines = clean_lines(record)
            if lines is None or not all(self.line(line, number) for line in lines[:-2] if line):
                self._call = None
                return False
            call, self._call = self._call, None
            if call is None or len(self._known) > 10_000:
                self._known.clear()
                return False
            self.summary.quote("fallbacks.txt", [record.decode()])
            self._known[record] = call.op, tuple(call.frames)
        key = self._known[record]
        self.stream.tracked[key] = self.stream.tracked.get(key, 0) + 1
        return True

    def is_idle(self) -> bool:
        return self._call is None

    def line(self, text: str, number: int) -> bool:
        if text.endswith(("]", "):")):
            end = max(0, len(text) - 260)
            if tag := _TAG.search(text, end):
                self.close()
                self._call = _Call(1, in_summary=False)
                self._call.name(tag[1])
                return True
            if entry := _ENTRY.search(text, end):
                self.close()
                self._call = _Call(int(entry[1]), in_summary=True)
                return True
        return self._call is not None and self._inside(self._call, text)

    def _inside(self, call: _Call, text: str) -> bool:
        if text.startswith("*** End stack trace") or (call.in_summary and text.startswith("====")):
            self.close()
        elif call.native:
            if call.op is None and (found := _NATIVE_OP.search(text)):
                call.op = op_name(found[1])
        elif text.startswith("*** Begin stack trace"):
            call.native = True
        elif found := _UNLOWERED.match(text):
            call.name(found[1])
            call.is_tag_alone = True
        elif frame := frame_line(text):
            self.summary.add_frame(call.frames, frame)
        else:
            return text in ("Frames:", "Python Frames:", "C++ Frames:")
        return True

    def interrupt(self) -> None:
        if self._call and (self._call.frames or self._call.is_tag_alone):
            self.close()

    def close(self) -> None:
        call, self._call = self._call, None
        if call is None or (call.is_tag_alone and not call.frames and call.op is None):
            return
        calls = self.stream.summarised if call.in_summary else self.stream.tracked
        key = call.op, tuple(call.frames)
        calls[key] = calls.get(key, 0) + call.calls
