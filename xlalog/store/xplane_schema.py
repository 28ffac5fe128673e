"""The parts of the profiler's xplane.proto that we read.

Planes and lines are declared as bytes and decoded one at a time, since most of a profile is the
host's events, which we have no use for.
"""

from xlalog.store.protobuf import message_classes

message_class = message_classes(
    {
        "Space": "planes 1 *bytes",
        "Plane": "name 2 bytes, lines 3 *bytes, kinds 4 *KindEntry, stat_names 5 *NameEntry, "
        "stats 6 *Stat",
        "LineName": "name 2 bytes",
        "Line": "events 4 *Event",
        "Event": "kind 1 int64, start 2 int64, picoseconds 3 int64, stats 4 *Stat",
        "RawLine": "events 4 *bytes",
        "Columns": "kind 1 *int64, stats 4 StatColumns",
        "StatColumns": "name 1 *int64, unsigned 3 *int64",
        "KindEntry": "id 1 int64, kind 2 Kind",
        "Kind": "name 2 bytes, short_name 4 bytes, stats 5 *Stat",
        "NameEntry": "id 1 int64, named 2 Named",
        "Named": "name 2 bytes",
        "Stat": "name 1 int64, real 2 double, unsigned 3 uint64, signed 4 int64, text 5 bytes, "
        "data 6 bytes, shared_text 7 uint64",
        "Accesses": "each 1 *Access",
        "Access": "space 2 uint64, bytes 3 uint64",
    }
)
