"""An HLO proto's shapes, attributes and stacks, spelled as HLO text spells them."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable
from typing import Any

from xlalog.model.errors import ParseError
from xlalog.model.graph import LARGE_CONSTANT, Frame, Shape, Stack
from xlalog.model.paths import is_ours, job_frames
from xlalog.read import limits
from xlalog.read.graphs.grammar import source_frames
from xlalog.store.hlo_schema import DTYPES, text_of

_SHARDING_KINDS = ("replicated", "maximal", "tuple", "tiled", "manual", "unknown", "unreduced")
_READ = (
    *("name", "opcode", "shape", "metadata", "literal", "parameter", "dimensions", "slice"),
    *("padding", "channel", "id", "operands", "calls", "target", "sharding", "backend_config"),
    "config_digest",
)
_SHOWN_VALUES = 8


def _joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _layout(layout: Any) -> str:
    tiles = "".join(f"({_joined(tile.dims)})" for tile in layout.tiles)
    more = [
        tiles and f"T{tiles}",
        layout.bits and f"E({layout.bits})",
        layout.space and f"S({layout.space})",
    ]
    return f"{_joined(layout.order)}:{''.join(filter(None, more))}".rstrip(":")


def _shape(shape: Any) -> Shape:
    dtype = DTYPES[shape.type] if 0 <= shape.type < len(DTYPES) else f"type{shape.type}"
    if dtype == "tuple":
        return Shape(dtype, members=tuple(map(_shape, shape.members)))
    return Shape(
        dtype,
        tuple([size if size >= 0 else None for size in shape.dims]),
        _layout(shape.layout) or None,
        tuple([axis for axis, dynamic in enumerate(shape.dynamic) if dynamic]),
    )


def count_values(literal: Any) -> int:
    return sum(map(count_values, literal.members)) or math.prod(literal.shape.dims)


def digest_of(literal: Any) -> str:
    """What tells a constant from others of its shape, even after its values were left out."""
    return text_of(literal.digest[:8]) or f"{zlib.crc32(literal.SerializeToString()):08x}"


def digest_of_config(item: Any) -> str:
    """The same for a backend's configuration, before and after its paths were redacted."""
    return text_of(item.config_digest[:8]) or f"{zlib.crc32(item.backend_config):08x}"


def _literal(literal: Any) -> str:
    fields = [pair for pair in literal.ListFields() if pair[0].name not in ("shape", "members")]
    if not fields or literal.digest or count_values(literal) > LARGE_CONSTANT:
        return f"{{... #{digest_of(literal)}}}"
    field, values = fields[0]
    if field.name == "bf16s":
        halves = struct.iter_unpack("2s", values[: len(values) & ~1])
        values = [struct.unpack("<f", b"\0\0" + half)[0] for (half,) in halves]
    elif field.name == "f16s":
        values = [value for (value,) in struct.iter_unpack("<e", values[: len(values) & ~1])]
    elif field.name.startswith("packed"):
        return f"#{digest_of(literal)}"
    shown = [f"{v:.8g}" if isinstance(v, float) else str(v) for v in values[:_SHOWN_VALUES]]
    if len(values) > _SHOWN_VALUES:
        shown.append(f"... #{digest_of(literal)}")
    return shown[0] if len(shown) == 1 else f"{{{', '.join(shown)}}}"


def _sharding_kind(number: int) -> str:
    return _SHARDING_KINDS[number] if 0 <= number < len(_SHARDING_KINDS) else "unknown"


def sharding_text(sharding: Any) -> str:
    kind = _sharding_kind(sharding.type)
    if kind == "tuple":
        return f"{{{', '.join(map(sharding_text, sharding.members))}}}"
    if kind == "maximal":
        return f"{{maximal device={_joined(sharding.devices)}}}"
    if kind != "tiled":
        return f"{{{kind}}}"
    text = f"devices=[{_joined(sharding.tiles)}]{_joined(sharding.devices)}"
    if sharding.grid:
        text += f"<=[{_joined(sharding.grid)}]"
        if list(sharding.grid_order) != sorted(sharding.grid_order):
            text += f"T({_joined(sharding.grid_order)})"
    if sharding.last_is_copies:
        text += " last_tile_dim_replicate"
    if sharding.last_kinds:
        text += f" last_tile_dims={{{', '.join(map(_sharding_kind, sharding.last_kinds))}}}"
    return f"{{{text}}}"


def attributes(item: Any) -> tuple[tuple[str, str], ...]:
    """An instruction's attributes. This empties `item`."""
    found = []
    if item.opcode == b"constant":
        found.append(("value", _literal(item.literal)))
    if item.dimensions:
        found.append(("dimensions", f"{{{_joined(item.dimensions)}}}"))
    if item.slice:
        ranges = (f"[{s.start}:{s.limit}{f':{s.stride}' * (s.stride != 1)}]" for s in item.slice)
        found.append(("slice", f"{{{', '.join(ranges)}}}"))
    if item.padding.dims:
        found.append(("padding", "x".join(f"{edge.low}_{edge.high}" for edge in item.padding.dims)))
    if item.target:
        found.append(("custom_call_target", f'"{text_of(item.target)}"'))
    if item.HasField("sharding"):
        found.append(("sharding", sharding_text(item.sharding)))
    if item.backend_config:
        found.append(("backend_config", f"#{digest_of_config(item)}"))
    for name in _READ:
        item.ClearField(name)
    # Every instruction carries a few empty submessages, which are not worth a digest.
    if len(rest := item.SerializeToString()) > 6 or rest[2::3].strip(b"\0"):
        found.append(("other", f"#{zlib.crc32(rest):08x}"))
    return tuple(found)


class Tables:
    """One module's shapes and stacks, each built once."""

    def __init__(self, module: Any) -> None:
        self._shapes: dict[bytes, Shape] = {}
        self._stacks = _stacks(module.index)

    def shape(self, shape: Any) -> Shape:
        key = shape.SerializeToString()
        if key not in self._shapes:
            self._shapes[key] = _shape(shape)
        return self._shapes[key]

    def frames(self, metadata: Any) -> Stack:
        """Only the innermost frame where the table is missing, as it is with wrapped parameters."""
        if 0 < metadata.frame < len(self._stacks):
            return self._stacks[metadata.frame]  # type: ignore[no-any-return]
        return source_frames(text_of(metadata.file), metadata.line)


def _stacks(index: Any) -> list[Stack]:
    """The stack of each frame id. Ids start at 1, and a parent precedes its children."""
    files, functions = [["", *map(text_of, names)] for names in (index.files, index.functions)]
    stacks: list[Stack] = [()]
    try:
        places = [Frame(functions[p.function], files[p.file], p.line) for p in index.places]
        for frame in index.frames:
            stack = (places[frame.place - 1], *stacks[frame.parent])
            stacks.append(stack[: limits.STACK_FRAMES])
    except IndexError:
        raise ParseError("an HLO proto with a damaged table of stack frames") from None
    return list(map(job_frames, stacks)) if any(map(is_ours, files)) else stacks
