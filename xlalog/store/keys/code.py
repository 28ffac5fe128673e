"""The stored form of code.json."""

from xlalog.model.code import Code, CodeLine, Condition, Loader
from xlalog.store.spelling import Keys

STORED = [
    Keys(Code, "lines options loaders versions", document="xlalog-code"),
    Keys(CodeLine, "frame source owner config parameters conditions definitions values is_check"),
    Keys(Condition, "line source test holds is_loop varies is_shared"),
    Keys(Loader, "shapes maker is_dataset library_class options"),
]
