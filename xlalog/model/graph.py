"""Graphs, whatever form they were printed in.

These are named tuples because a run builds millions of them and hashes most.
"""

import itertools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from xlalog.model.facts import Name
from xlalog.model.patterns import regex

_BITS = regex(r"\d+")
_TILED = regex(r"([0-9,]{0,200}):.*?T\(([1-9][0-9]{0,8}(?:,[1-9][0-9]{0,8}){0,8})\)")
_ELEMENT_BITS = regex(r"E\(([0-9]{1,3})\)")
_OTHER_MEMORY = regex(r"S\([1-9]")

LARGE_CONSTANT = 16
"""A constant with more values than this may be weights, so only its digest is ever shown."""

STACK_FRAMES = 2000
"""A deeper stack is read without its outer frames."""


class Frame(NamedTuple):
    """A Python frame. `function` is empty where the format does not record it."""

    function: Name
    file: Name
    line: int

    @property
    def basename(self) -> str:
        """The file's name, whichever system's separators its path uses."""
        return self.file.replace("\\", "/").rpartition("/")[2]

    @property
    def place(self) -> str:
        """`train.py:26`."""
        return f"{self.basename}:{self.line}"


Stack = tuple[Frame, ...]
"""Frames, innermost first."""


class Shape(NamedTuple):
    """An array shape, or a tuple of shapes when `dtype` is "tuple".

    A size of None is unbounded (`?`). `bounded` lists the dimensions whose size is only an upper
    bound (`<=3`). `layout` is the text between the braces, tiling included.
    """

    dtype: Name
    dims: tuple[int | None, ...] = ()
    layout: Name | None = None
    bounded: tuple[int, ...] = ()
    members: "tuple[Shape, ...]" = ()

    @property
    def elements(self) -> int:
        """How many values it holds, counting an unbounded dimension as 1."""
        if self.members:
            return sum(member.elements for member in self.members)
        return math.prod(1 if size is None else size for size in self.dims)

    @property
    def bytes(self) -> int:
        """Its size without any padding that the device adds."""
        if self.dtype in ("tuple", "token"):
            return sum(member.bytes for member in self.members)
        bits = _BITS.search(self.dtype[:8])
        return (self.elements * (int(bits[0]) if bits else 8) + 7) // 8

    @property
    def device_bytes(self) -> int:
        """Its size in a device's main memory, where a TPU pads it to whole tiles.

        In `f32[3,5]{1,0:T(8,128)}` the two dimensions that vary fastest grow to 8 and 128. With
        `S(1)` the array lies in another memory, such as the chip's own.
        """
        if self.members:
            return sum(member.device_bytes for member in self.members)
        if _OTHER_MEMORY.search(layout := self.layout or ""):
            return 0
        if not (tiled := _TILED.match(layout)):
            return self.bytes
        sizes = dict(enumerate(1 if size is None else size for size in self.dims))
        fastest_first = [sizes.pop(int(axis), 1) for axis in re.findall("[0-9]+", tiled[1])]
        tile = map(int, reversed(tiled[2].split(",")))
        pairs = itertools.zip_longest([*fastest_first, *sizes.values()], tile, fillvalue=1)
        padded = Shape(self.dtype, tuple(-(-size // edge) * edge for size, edge in pairs))
        bits = _ELEMENT_BITS.search(layout)
        return padded.elements * int(bits[1]) // 8 if bits else padded.bytes

    def text(self, layout: bool = True) -> str:
        """As XLA prints it: `f32[2,3]{1,0}`."""
        if self.dtype == "tuple":
            return f"({', '.join(member.text(layout) for member in self.members)})"
        sizes = ",".join(
            "?" if size is None else f"<={size}" if axis in self.bounded else str(size)
            for axis, size in enumerate(self.dims)
        )
        braces = f"{{{self.layout}}}" if layout and self.layout is not None else ""
        return f"{self.dtype}[{sizes}]{braces}"

    def __str__(self) -> str:
        return self.text()


class Operand(NamedTuple):
    """The id of a node, and which of its outputs is meant when it has several."""

    node: int
    output: int | None = None

    def __str__(self) -> str:
        return f"%{self.node}" if self.output is None else f"%{self.node}.{self.output}"


class Node(NamedTuple):
    """One operation.

    `frames` holds one frame for text IR, dot and HLO text, and the whole stack for StableHLO and
    HLO protos. `root` is the node's position among the graph's outputs.
    """

    id: int
    op: str
    shape: Shape
    operands: tuple[Operand, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    scope: str | None = None
    frames: Stack = ()
    root: int | None = None

    @property
    def location(self) -> Frame | None:
        """Where the node was made."""
        return self.frames[0] if self.frames else None

    @property
    def label(self) -> str:
        """Its op, and the op that it was lowered from if the scope says: `slice in xla::select`."""
        found = _LOWERED_FROM.search((self.scope or "")[-100:])
        return f"{self.op} in {found[1]}::{found[2]}" if found else self.op

    def attribute(self, key: str) -> str | None:
        """An attribute's text, without any quotes around it."""
        return next((value.strip('"') for name, value in self.attributes if name == key), None)

    @property
    def is_input(self) -> bool:
        """Whether its value is passed in at run time."""
        return self.op in INPUT_OPS


_LOWERED_FROM = regex(r"(?:^|/)(aten|xla|prim)__(\w{1,80})$")
INPUT_OPS = frozenset({"xla::device_data", "parameter"})


class Buffer(NamedTuple):
    """Device memory that holds one node's value from time `start` until just before `end`.

    Times only put a graph's buffers in order. `node` is None where the compiler does not say.
    """

    node: int | None
    bytes: int
    start: int
    end: int
    is_input: bool = False
    is_output: bool = False


class Assignment(NamedTuple):
    """A graph's buffers on one device. `bytes` is all that is reserved, with any gaps."""

    bytes: int
    buffers: tuple[Buffer, ...]


class Graph(NamedTuple):
    """Nodes in dependency order. `form` is text, dot, hlo, stablehlo, proto or plan.

    `hides_constants` is set where graphs that differ in a constant print alike.
    `unparsed` holds the lines that failed to parse, counted from 1 within the graph's text.

    The compiler's forms add more. `names[i]` is the instruction behind node `i`, as error messages
    call it. `inputs` holds the ids of the input nodes in argument order, and `updated` those whose
    memory an output takes over. `assignment` is there once the compiler has placed the buffers.
    `written_out` gives the nodes that stand for each fusion, call or loop, by its name. `tiled`
    has the layouts that the module asks of inputs and outputs. In a graph that `is_optimised`, ops
    are already fused and shapes are those on one device.
    """

    nodes: tuple[Node, ...]
    form: str = "text"
    hides_constants: bool = False
    unparsed: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    inputs: tuple[int, ...] = ()
    updated: frozenset[int] = frozenset()
    assignment: Assignment | None = None
    written_out: Mapping[str, range] = {}
    tiled: Mapping[int, Shape] = {}
    is_optimised: bool = False

    @property
    def roots(self) -> tuple[Node, ...]:
        """The nodes that are outputs, in output order."""
        found = [node for node in self.nodes if node.root is not None]
        return tuple(sorted(found, key=lambda node: node.root or 0))

    def to_text(self) -> str:
        """The graph as text IR. Parsing the result of a text graph gives the same nodes."""
        return "".join(["IR {\n", *(f"  {node_text(node)}\n" for node in self.nodes), "}\n"])


def node_text(node: Node) -> str:
    """One line of text IR."""
    parts = [f"%{node.id} = {node.shape} {node.op}({', '.join(map(str, node.operands))})"]
    if node.scope is not None:
        parts.append(f"scope={node.scope}")
    if frame := node.location:
        parts.append(f"location={frame.function}@{frame.file}:{frame.line}")
    parts += [f"{key}={value}" for key, value in node.attributes]
    if node.root is not None:
        parts.append(f"ROOT={node.root}")
    return ", ".join(parts)
