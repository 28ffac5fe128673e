"""Takes out of an HLO proto what must not be shared, and leaves it fit to compile."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xlalog.model.graph import LARGE_CONSTANT
from xlalog.read.graphs.proto_values import count_values, digest_of, digest_of_config
from xlalog.store.hlo_schema import decode


def rewritten(
    data: bytes, rewrite: Callable[[str], str], leave_out: Callable[[int], bool] | None = None
) -> bytes:
    """The same proto with `rewrite` applied to its names, paths, scopes and kernels.

    `leave_out` is told how many values each large constant has. If it agrees they become zeros,
    and only a digest remains to tell that constant from others.
    """
    message, _ = decode(data)

    @functools.cache
    def convert(raw: bytes) -> bytes:
        return rewrite(raw.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def convert_fields(holder: Any, *fields: str) -> None:
        for field in fields:
            if raw := getattr(holder, field):
                setattr(holder, field, convert(raw))

    module = message.module
    convert_fields(module, "name", "entry_name")
    for names in (module.index.files, module.index.functions):
        names[:] = [convert(name) for name in names]
    for note in module.notes.entries:
        convert_fields(note, "value")
    for trace in message.assignment.traces:
        for event in trace.events:
            convert_fields(event, "computation")
    for computation in module.computations:
        convert_fields(computation, "name")
        for item in computation.instructions:
            for metadata in (item.metadata, *item.sharding.metadata):
                convert_fields(metadata, "op_type", "op_name", "file")
            for note in item.notes.entries:
                convert_fields(note, "value")
            if item.backend_config:
                item.config_digest = digest_of_config(item).encode()
                convert_fields(item, "backend_config")
            if leave_out and item.HasField("literal"):
                count = count_values(item.literal)
                if count > LARGE_CONSTANT and leave_out(count):
                    digest = digest_of(item.literal)
                    _zero(item.literal)
                    item.literal.digest = digest.encode()
    return bytes(message.SerializeToString())


def _zero(literal: Any) -> None:
    for field, values in literal.ListFields():
        if field.name == "members":
            for member in values:
                _zero(member)
        elif isinstance(values, bytes):
            setattr(literal, field.name, bytes(len(values)))
        elif field.name != "shape":
            values[:] = [False if field.name == "preds" else 0] * len(values)
