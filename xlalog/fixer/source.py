"""A file of the user's as a syntax tree, and questions about its code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Node = TypeVar("Node", bound=cst.CSTNode)
Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
Loop = cst.For | cst.While

CONDITIONAL = (cst.BaseComp, cst.Lambda, cst.IfExp, cst.BooleanOperation, cst.If)
"""What is inside these may not be computed, or may use names of their own."""

MODULES = frozenset({"torch", "F", "nn", "np", "numpy", "math", "xm", "torch_xla"})
_SYNCS = ("torch_xla.sync", "xm.mark_step", "mark_step", "sync", "xla.sync")


class SourceFile:
    """Raises libcst.ParserSyntaxError if the text is not Python."""

    def __init__(self, text: str) -> None:
        wrapper = MetadataWrapper(cst.parse_module(text))
        self.module = wrapper.module
        self._parents = wrapper.resolve(ParentNodeProvider)
        self._positions = wrapper.resolve(PositionProvider)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def parse(self, code: str) -> Statement:
        """A new statement, with the file's own indents and line ends."""
        return cst.parse_statement(code, self.module.config_for_parsing)

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The nodes that hold this one, innermost first."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    def statement_at(self, line: int) -> Statement | None:
        """The innermost statement that covers the line. An `elif` belongs to its `if`."""
        found = None
        for node, span in self._positions.items():
            if span.start.line <= line <= span.end.line and self._is_statement(node):
                assert isinstance(node, Statement)
                found = node if found is None or found in self.around(node) else found
        return found

    def statement_of(self, node: cst.CSTNode) -> Statement:
        found = next(one for one in (node, *self.around(node)) if self._is_statement(one))
        assert isinstance(found, Statement)
        return found

    def _is_statement(self, node: cst.CSTNode) -> bool:
        holder = self._parents.get(node)
        return isinstance(node, Statement) and isinstance(holder, cst.IndentedBlock | cst.Module)

    def block(self, statement: Statement) -> list[Statement]:
        """The statement and its neighbours."""
        holder = self.parent(statement)
        assert isinstance(holder, cst.IndentedBlock | cst.Module)
        return [one for one in holder.body if isinstance(one, Statement)]

    def before(self, statement: Statement) -> list[Statement]:
        block = self.block(statement)
        return block[: block.index(statement)]

    def after(self, statement: Statement) -> list[Statement]:
        block = self.block(statement)
        return block[block.index(statement) + 1 :]

    def outward(self, statement: Statement) -> Iterator[Statement]:
        """The statement, then each one that holds it, within its function."""
        yield statement
        for node in self.around(statement):
            if isinstance(node, cst.FunctionDef | cst.ClassDef):
                return
            if isinstance(node, Statement) and self._is_statement(node):
                yield node

    def function(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((one for one in self.around(node) if isinstance(one, cst.FunctionDef)), None)

    def scope(self, node: cst.CSTNode) -> cst.CSTNode:
        return self.function(node) or self.module

    def loop(self, statement: Statement) -> Loop | None:
        holders = list(self.outward(statement))[1:]
        return next((one for one in holders if isinstance(one, Loop)), None)

    def is_without_grad(self, node: cst.CSTNode) -> bool:
        for holder in self.around(node):
            heads: Sequence[cst.CSTNode] = getattr(holder, "decorators", ())
            for head in holder.items if isinstance(holder, cst.With) else heads:
                if any(word in self.code(head) for word in ("no_grad", "inference_mode")):
                    return True
        return False

    def is_in_a_try(self, node: cst.CSTNode) -> bool:
        """Whether code of its own function acts on an error here."""
        for holder in self.around(node):
            if isinstance(holder, cst.FunctionDef):
                break
            if isinstance(holder, cst.Try):
                caught = {dotted(handler.type) for handler in holder.handlers}
                if holder.finalbody or caught != {"KeyboardInterrupt"}:
                    return True
            elif any(called(one.item) == "suppress" for one in getattr(holder, "items", ())):
                return True
        return False

    def mentions(self, variable: str, within: cst.CSTNode | None = None) -> list[cst.CSTNode]:
        """Each place that reads or sets a variable, in the order of the file."""
        return [node for name, node in _variables(within or self.module) if name == variable]

    def definition(self, variable: str) -> cst.BaseExpression | None:
        """What is assigned to a variable, if the file does that just once."""
        values = [
            value
            for line in find(self.module, cst.SimpleStatementLine)
            for target, value in assignments(line)
            if dotted(target) == variable
        ]
        return values[0] if len(values) == 1 else None

    def unused_name(self, wanted: str, taken: Iterable[str] = ()) -> str:
        used = {name.value for name in find(self.module, cst.Name)}.union(taken)
        names = (wanted, *(f"{wanted}_{number}" for number in range(2, len(used) + 3)))
        return next(name for name in names if name not in used)


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Every node of a tree, outermost and leftmost first."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(reversed(node.children))


def find(node: cst.CSTNode, kind: type[Node]) -> Iterator[Node]:
    return (one for one in walk(node) if isinstance(one, kind))


def dotted(node: cst.CSTNode | None) -> str:
    """`self.model.head` for a chain of names, and "" for any other code."""
    if isinstance(node, cst.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else ""


def called(node: cst.CSTNode | None) -> str:
    """The last name of what a call calls, such as `mean`, and "" for any other code."""
    if not isinstance(node, cst.Call):
        return ""
    return node.func.attr.value if isinstance(node.func, cst.Attribute) else dotted(node.func)


def receiver(node: cst.CSTNode | None) -> cst.BaseExpression | None:
    """The `x` of `x.method()`, unless it is a module such as `torch`."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        return None if dotted(node.func.value).split(".")[0] in MODULES else node.func.value
    return None


def only(statement: cst.CSTNode) -> cst.BaseSmallStatement | None:
    """What a line holds, if it holds one thing."""
    is_line = isinstance(statement, cst.SimpleStatementLine | cst.SimpleStatementSuite)
    body: Sequence[cst.BaseSmallStatement] = getattr(statement, "body", ()) if is_line else ()
    return body[0] if len(body) == 1 else None


def lone_call(statement: cst.CSTNode) -> cst.Call | None:
    """The call that is the whole of a statement."""
    small = only(statement)
    return (
        small.value if isinstance(small, cst.Expr) and isinstance(small.value, cst.Call) else None
    )


def is_sync(statement: cst.CSTNode) -> bool:
    call = lone_call(statement)
    if call and called(call) == "optimizer_step":
        return any((dotted(a.keyword), dotted(a.value)) == ("barrier", "True") for a in call.args)
    return call is not None and dotted(call.func) in _SYNCS


def holds_the_step(node: cst.CSTNode) -> bool:
    lines = find(node, cst.SimpleStatementLine)
    return any(is_sync(line) or called(lone_call(line)) == "backward" for line in lines)


def assignments(statement: cst.CSTNode) -> list[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """Targets with their values. `a, b = x, y` gives two pairs."""
    small = only(statement)
    if not isinstance(small, cst.Assign) or len(small.targets) != 1:
        return []
    target, value = small.targets[0].target, small.value
    if isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple):
        left, right = target.elements, value.elements
        if len(left) == len(right) and all(isinstance(e, cst.Element) for e in (*left, *right)):
            return [(one.value, other.value) for one, other in zip(left, right, strict=True)]
    return [(target, value)]


def _variables(node: cst.CSTNode) -> Iterator[tuple[str, cst.CSTNode]]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, cst.Attribute) and dotted(node.value) == "self":
            yield dotted(node), node
        elif isinstance(node, cst.Attribute | cst.Arg):
            waiting.append(node.value)
        elif not isinstance(node, cst.Name):
            waiting.extend(reversed(node.children))
        elif node.value not in MODULES and node.value not in ("True", "False", "None"):
            yield node.value, node


def variables(*nodes: cst.CSTNode) -> set[str]:
    """The variables that code mentions. `self.total` counts as one, and `torch` as none."""
    return {name for node in nodes for name, _ in _variables(node)}


def changed(*nodes: cst.CSTNode) -> set[str]:
    """The variables that code assigns to, or changes in place as `x[0] = 1` and `x.mul_(2)` do."""
    names: set[str] = set()
    for node in (one for tree in nodes for one in walk(tree)):
        method = called(node)
        if method.endswith("_") and not method.endswith("__") and (owner := receiver(node)):
            names |= _bases(owner)
        elif isinstance(node, cst.AsName):
            names |= _bases(node.name)
        elif not isinstance(node, cst.CompFor) and (target := getattr(node, "target", None)):
            names |= _bases(target)
    return names


def _bases(target: cst.CSTNode) -> set[str]:
    if isinstance(target, cst.Tuple | cst.List):
        return {name for element in target.elements for name in _bases(element.value)}
    return {name for name, _ in list(_variables(target))[:1]}
