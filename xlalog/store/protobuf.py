"""Makes protobuf's message classes from a short schema, so that no generated code is shipped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any


def message_classes(schema: Mapping[str, str]) -> Callable[[str], Any]:
    """A function from a message's name to its class. It imports protobuf when first called.

    `schema` lists each message's fields as `name number type`, with `*` before a type that repeats.
    """

    @functools.cache
    def pool() -> Any:
        from google.protobuf import descriptor_pb2, descriptor_pool

        kinds = descriptor_pb2.FieldDescriptorProto
        file = descriptor_pb2.FileDescriptorProto(name="x.proto", package="xlalog", syntax="proto3")
        for name, fields in schema.items():
            message = file.message_type.add(name=name)
            for field_name, number, kind in map(str.split, fields.split(", ")):
                field = message.field.add(name=field_name, number=int(number))
                field.label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
                if (kind := kind.lstrip("*")) in schema:
                    field.type, field.type_name = kinds.TYPE_MESSAGE, f".xlalog.{kind}"
                else:
                    field.type = getattr(kinds, f"TYPE_{kind.upper()}")
        made = descriptor_pool.DescriptorPool()
        made.Add(file)
        return made

    def message_class(name: str) -> Any:
        from google.protobuf import message_factory

        return message_factory.GetMessageClass(pool().FindMessageTypeByName(f"xlalog.{name}"))

    return message_class
