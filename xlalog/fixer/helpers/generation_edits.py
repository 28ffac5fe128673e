"""Edits that give a generation loop a fixed shape. This module is not copied into patches."""

from collections.abc import Collection, Sequence

import libcst as cst
import libcst.matchers as m
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor
from libcst.metadata import PositionProvider

from xlalog.fixer.helpers import HELPERS

CAT = m.Attribute(m.Name("torch"), m.Name("cat") | m.Name("concat"))
GENERATE = m.Call(m.Attribute(attr=m.Name("generate")))
SYNC = m.Call(m.Attribute(attr=m.Name("sync") | m.Name("mark_step")))
# Calls on these take a growing sequence as it is.
NOT_MODELS = frozenset("torch F len print int list str range isinstance tokenizer".split())


def rewrites(source: str, lines: Collection[int] = ()) -> list[tuple[str, list[str]]]:
    """Each rewrite of a file that applies, with the helpers that it needs imported.

    With `lines`, only the loops and calls that hold one of them are rewritten.
    """
    module = cst.MetadataWrapper(cst.parse_module(source))
    found = []
    for edit in (_GrowInBuffer(lines), _GenerateTokenByToken(lines)):
        edited = module.visit(edit)
        if edit.added_sync:
            context = CodemodContext()
            AddImportsVisitor.add_needed_import(context, "torch_xla")
            edited = AddImportsVisitor(context).transform_module(edited)
        if edit.used:
            found.append((edited.code, sorted(edit.used)))
    return found


def _commented(line: cst.SimpleStatementLine, helper: str) -> cst.SimpleStatementLine:
    comment = cst.EmptyLine(comment=cst.Comment(f"# {HELPERS[helper].comment}"))
    return line.with_changes(leading_lines=[*line.leading_lines, comment])


def _wrapped(call: cst.Call, helper: str) -> cst.Call:
    return call.with_changes(func=cst.Call(cst.Name(helper), [cst.Arg(call.func)]))


class _Edit(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, lines: Collection[int]) -> None:
        self.lines = lines
        self.used: set[str] = set()
        self.added_sync = False

    def is_wanted(self, node: cst.CSTNode) -> bool:
        span = self.get_metadata(PositionProvider, node)
        return not self.lines or any(span.start.line <= n <= span.end.line for n in self.lines)


class _GenerateTokenByToken(_Edit):
    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        if not (m.findall(original_node, GENERATE) and self.is_wanted(original_node)):
            return updated_node
        self.used.add("token_by_token")
        line = m.replace(
            updated_node,
            GENERATE,
            lambda call, _: _wrapped(cst.ensure_type(call, cst.Call), "token_by_token"),
        )
        return _commented(cst.ensure_type(line, cst.SimpleStatementLine), "token_by_token")


class _GrowInBuffer(_Edit):
    """For `x = torch.cat((x, new), dim)` in a loop: a buffer for `x`, and models run on it."""

    def leave_For(
        self, original_node: cst.For, updated_node: cst.For
    ) -> cst.For | cst.FlattenSentinel[cst.BaseStatement]:
        return (self.is_wanted(original_node) and self._grow(updated_node)) or updated_node

    def leave_While(
        self, original_node: cst.While, updated_node: cst.While
    ) -> cst.While | cst.FlattenSentinel[cst.BaseStatement]:
        return (self.is_wanted(original_node) and self._grow(updated_node)) or updated_node

    def _grow(self, loop: cst.For | cst.While) -> cst.FlattenSentinel[cst.BaseStatement] | None:
        is_done = m.findall(loop, m.Call(m.Name("causal")))
        if is_done or not isinstance(loop.body, cst.IndentedBlock):
            return None
        lines = list(loop.body.body)
        grown = {at: found for at, line in enumerate(lines) if (found := _appended_to(line))}
        # A name that the loop also sets some other way may have no value before it.
        grown = {at: found for at, found in grown.items() if _times_set(found[0], loop) == 1}
        if not grown:
            return None
        if not m.findall(loop, SYNC):
            lines.insert(max(grown) + 1, cst.parse_statement("torch_xla.sync()"))
            self.added_sync = True
        models = _RunOnBuffer({name for name, _ in grown.values()})
        body = loop.body.with_changes(body=lines).visit(models)
        self.used |= {"growing", *models.used}
        starts = [
            cst.ensure_type(
                cst.parse_statement(f"{name} = growing({name}, dim={dim}{_room(loop)})"),
                cst.SimpleStatementLine,
            )
            for name, dim in grown.values()
        ]
        starts[0] = _commented(starts[0].with_changes(leading_lines=loop.leading_lines), "growing")
        return cst.FlattenSentinel([*starts, loop.with_changes(body=body, leading_lines=[])])


def _code(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def _appended_to(line: cst.BaseStatement) -> tuple[str, str] | None:
    """The `x` and `dim` of `x = torch.cat((x, new), dim)`."""
    parts = [m.Element(m.SaveMatchedNode(m.Name(), "first")), m.AtLeastN(n=1)]
    dim = m.Arg(m.SaveMatchedNode(m.Integer() | m.UnaryOperation(expression=m.Integer()), "dim"))
    call = m.Call(CAT, [m.Arg(m.Tuple(parts) | m.List(parts)), m.ZeroOrOne(dim)])  # type: ignore[arg-type]
    assign = m.Assign([m.AssignTarget(m.SaveMatchedNode(m.Name(), "target"))], call)
    found = m.extract(line, m.SimpleStatementLine([assign])) or {}
    text = {key: _code(n[0] if isinstance(n, Sequence) else n) for key, n in found.items()}
    return (
        (text["target"], text.get("dim", "0")) if text and text["target"] == text["first"] else None
    )


def _times_set(name: str, loop: cst.For | cst.While) -> int:
    targets = [*m.findall(loop, m.AssignTarget()), *m.findall(loop, m.For())]
    names = [t.target for t in targets if isinstance(t, cst.AssignTarget | cst.For)]
    return sum(bool(m.findall(target, m.Name(name))) for target in names)


def _room(loop: cst.For | cst.While) -> str:
    """The number of passes, if it can be written a second time without running anything."""
    if isinstance(loop, cst.For) and m.matches(loop.iter, m.Call(m.Name("range"), [m.Arg()])):
        passes = cst.ensure_type(loop.iter, cst.Call).args[0]
        if not passes.star and not m.findall(passes, m.Call() | m.NamedExpr()):
            return f", room={_code(passes.value)}"
    return ""


class _RunOnBuffer(cst.CSTTransformer):
    """Wraps each call that is handed a growing sequence, or a crop of one."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.used: set[str] = set()

    def _is_sequence(self, node: cst.BaseExpression) -> bool:
        if isinstance(node, cst.IfExp):
            return self._is_sequence(node.body) or self._is_sequence(node.orelse)
        if isinstance(node, cst.Subscript):
            return self._is_sequence(node.value)
        return isinstance(node, cst.Name) and node.value in self.names

    def visit_Assign(self, node: cst.Assign) -> None:
        if self._is_sequence(node.value):
            self.names |= {_code(target.target) for target in node.targets}

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        words = _code(updated_node.func).split(".")
        is_model = words[0] not in NOT_MODELS and words[-1] not in ("append", "decode")
        if not is_model or not any(self._is_sequence(arg.value) for arg in updated_node.args):
            return updated_node
        self.used.add("causal")
        return _wrapped(updated_node, "causal")
