"""A loss or a tensor that a job printed, and that is not finite. The word alone is no sign."""

from __future__ import annotations

from xlalog.model.numbers import LoggedNan, NotFinite
from xlalog.model.patterns import regex
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text.reader import Reader

_LONGEST_LINE = 2000
_MOST_ROWS = 400

_LABELLED = regex(
    r"(?<![^\s,;|(\[{])['\"]?(?P<label>(?:\w[\w/-]{0,40}?)?(?:[Ll]oss|LOSS|grad_norm)[\w/]{0,20})"
    r"['\"]?(?: ?[:=] {0,12}|(?P<blank> {1,12}))(?:tensor\(|\[(?:[-+\d.e]{1,30}, ){0,200})?['\"]?"
    r"[-+]?(?P<value>nan|NaN|inf|Infinity)['\"]?(?P<rest>$|\.$|[,;|)\]}]|\s+\S{0,40}\s?\S?)"
)
_SENTENCE = regex(
    r"(?:^|\s)(?:I|[Mm]y|[Ww]e|[Ii]f|is|was|gets?|got|getting|gives?|[Ww]hy|[Ww]hen|the|a|#)\s|`"
)
_WORDS_FOLLOW = regex(r"\s+[A-Za-z]+(?:\s+[A-Za-z]|\W?$)")
_NO_LOSS = regex(r"scale|weight(?!ed)|threshold|limit|(?<![a-z])(?:max|min|best|prev|last)")
_ROW = regex(r"(?:tensor\(|[-+\[\]\d.,e ]|nan|inf)*")
_ELEMENT = regex(r"(?:^|[(\[ ])nan[,\]]")


class NanReader(Reader):
    """It claims no line. A printed tensor names its device only at its end, some rows further."""

    ANCHORS = (
        *(f"{before}{word}" for before in " =('\"[:-" for word in ("nan", "NaN")),
        *(f"{before}inf{after}" for before in " =('-" for after in "\n,)]}"),
        " Infinity",
    )

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._tensor_at = self._rows_left = 0

    def is_idle(self) -> bool:
        return not self._rows_left

    def line(self, text: str, number: int) -> bool:
        could_be = self._rows_left or "nan" in text or "NaN" in text or "inf" in text.lower()
        if could_be and NanReader not in self.summary.finished:
            text = text[:_LONGEST_LINE]
            self._read_label(text, number)
            self._read_tensor(text, number)
        return False

    def _read_label(self, text: str, number: int) -> None:
        for found in _LABELLED.finditer(text):
            value: NotFinite = "nan" if found["value"].lower() == "nan" else "inf"
            is_prose = _SENTENCE.search(text, 0, found.start()) or (
                found["blank"] and (found["value"] == "NaN" or _WORDS_FOLLOW.match(found["rest"]))
            )
            # A progress bar starts at NaN, and a scaler skips the steps with infinite gradients.
            is_usual = " 0%|" in text or (value == "inf" and "grad_norm" in found["label"])
            if not (is_prose or is_usual or _NO_LOSS.search(found["label"].lower())):
                self._note(LoggedNan(found["label"], value, number))

    def _read_tensor(self, text: str, number: int) -> None:
        rows = _ROW.match(text, max(text.find("tensor("), 0))
        assert rows
        if not self._rows_left and _ELEMENT.search(rows[0]):
            self._tensor_at, self._rows_left = number, _MOST_ROWS
        if self._rows_left:
            rest = text[rows.end() :]
            self._rows_left = 0 if rest else self._rows_left - 1
            if rest.startswith("device='xla"):
                self._note(LoggedNan(None, "nan", self._tensor_at))

    def _note(self, found: LoggedNan) -> None:
        if NanReader not in self.summary.finished:
            self.summary.facts.append(found)
        self._rows_left = 0
        self.finish_file()
