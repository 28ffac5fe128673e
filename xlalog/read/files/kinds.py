"""Tells the files that are not logs by their names and first bytes.

Their readers are imported only for a file of their kind, since most inputs have none.
"""

from __future__ import annotations

import re

from xlalog.model.errors import InputError
from xlalog.model.patterns import regex

MODULE_NAME = regex(r"(?:([0-9]{16})\.)?module_([0-9]{1,9})\.")
"""How a file of `--xla_dump_to` starts its name: with a time, perhaps, and the module's number."""
_PROTO_NAME = regex(r"\.hlo\.pb(?:\.\w+)?$")
_PROFILE_NAME = regex(r"\.xplane\.pb(?:\.\w+)?$")
_FIRST_PLANE = regex(rb"\x0a.{1,5}?(?:\x08.{1,10}?)?\x12.(?:/host:|/device:)", re.DOTALL)
_PLAN = regex(
    rb"BufferAssignment:\s+allocation |Total bytes used: .{1,50}\s+Allocations sorted"
    rb"|Memory Space: .{1,50}\(color=[0-9]+\)\s+Total bytes: "
)
_TRACE_RECORD = regex(rb'V[0-9]{4} [0-9:.]{8,20} +[0-9]{1,20} [^\n\]]{1,300}\] \{"\w+": ')
_FIELD_1 = b"\x0a"
_LONGEST_LENGTH = 5


def is_profile(name: str, head: bytes) -> bool:
    return bool(_PROFILE_NAME.search(name) or _FIRST_PLANE.match(head))


def is_trace(head: bytes) -> bool:
    """Whether it is a file of a TORCH_TRACE folder."""
    return bool(_TRACE_RECORD.match(head.lstrip()[:1000]))


def is_compiler_file(name: str, head: bytes) -> bool:
    """Whether a file is a proto, a plan or an optimised module, none of which is ever in a log."""
    if is_proto(head):
        return True
    if _PROTO_NAME.search(name):
        raise InputError("it is not an HLO proto" if head else "the proto is empty")
    is_optimised = MODULE_NAME.match(name) and "after_optimizations" in name
    return bool(_PLAN.match(head) or (is_optimised and head.startswith(b"HloModule ")))


def is_proto(head: bytes) -> bool:
    """Whether a file starts as an HloProto does: field 1, and in it the module's name.

    `torch_xla.compile(model)` names the module after all of `str(model)`, so a name can be long.
    """
    module_length, at = _length_at(head, 1)
    if head[:1] != _FIELD_1 or module_length < 0x80 or head[at : at + 1] != _FIELD_1:
        return False
    name_length, at = _length_at(head, at + 1)
    end = at + name_length
    # Next comes field 2, or field 3 in a proto from a bundle of format 1.
    return 0 < name_length < module_length and head[end : end + 1] in (b"\x12", b"\x1a")


def _length_at(head: bytes, at: int) -> tuple[int, int]:
    """The varint that starts at `at`, and where it ends. A broken one counts as 0."""
    value = 0
    for count, byte in enumerate(head[at : at + _LONGEST_LENGTH]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, at
