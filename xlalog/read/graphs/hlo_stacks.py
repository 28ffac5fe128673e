"""The tables of Python stacks at the head of newer HLO text. grammars/hlo.lark has an example."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from xlalog.model.errors import ParseError
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.read import limits

HEADINGS = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
ROW_START = regex(r'[0-9]{1,9} ["{]')


class Row(NamedTuple):
    """A row of names has `text`, and the others have `fields`."""

    number: int
    text: str
    fields: dict[str, int]


def read_stacks(
    lines: Iterable[tuple[int, str]], parse_row: Callable[[str], Row]
) -> tuple[dict[int, Stack], list[int]]:
    """The stack of each `stack_frame_id`, and the numbers of the lines that could not be used."""
    names: dict[str, dict[int, str]] = {heading: {} for heading in HEADINGS}
    places: dict[int, Frame] = {}
    stacks: dict[int, Stack] = {}
    unused = []
    heading, no_parent = "", None
    for number, line in lines:
        if line in HEADINGS:
            heading = line
        elif heading and ROW_START.match(line):
            try:
                row = parse_row(line)
                if heading == "FileLocations":
                    function = names["FunctionNames"][row.fields["function_name_id"]]
                    file = names["FileNames"][row.fields["file_name_id"]]
                    places[row.number] = Frame(function, file, row.fields["line"])
                elif heading == "StackFrames":
                    # XLA prints each parent's id one too high. The first frame shows by how much.
                    parent = row.fields["parent_frame_id"]
                    no_parent = parent if no_parent is None else no_parent
                    callers = stacks[parent - no_parent] if parent != no_parent else ()
                    stack = (places[row.fields["file_location_id"]], *callers)
                    stacks[row.number] = stack[: limits.STACK_FRAMES]
                else:
                    names[heading][row.number] = row.text
            except (ParseError, KeyError):
                unused.append(number)
    return stacks, unused
