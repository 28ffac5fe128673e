"""Paths inside a custom kernel, such as one of Pallas, whose body is MLIR in base64."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable

_QUOTE = r'(?:\\*"|\\22)'
_BASE64 = r"([A-Za-z0-9+/]{32,}={0,2})"
_BODIES = (
    re.compile(rf"body{_QUOTE}: ?{_QUOTE}{_BASE64}"),
    re.compile(rf"backend_config ?= ?{_QUOTE}{_BASE64}"),
    re.compile(rf"\A{_BASE64}\Z"),  # A proto's backend_config comes by itself.
)
# Bytecode ends each string with a zero byte, and text puts it in quotes.
_STRING = re.compile(rb'(?<=[\0"])[^\0-\x1f"]{4,}(?=[\0"]|\Z)')


def with_paths_rewritten(text: str, rewrite: Callable[[str], str]) -> str:
    """Each path keeps its length, which bytecode records elsewhere, so the kernel still loads."""

    def path(found: re.Match[bytes]) -> bytes:
        old = found[0]
        if b"/" not in old and b"\\" not in old:
            return old
        new = rewrite(old.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return new[-len(old) :].rjust(len(old), b"_")

    def body(found: re.Match[str]) -> str:
        whole = found[1][: len(found[1]) // 4 * 4]  # A log may have cut it short.
        old = base64.b64decode(whole)
        new = _STRING.sub(path, old)
        return found[0] if new == old else found[0].replace(whole, base64.b64encode(new).decode())

    for pattern in _BODIES:
        text = pattern.sub(body, text)
    return text
