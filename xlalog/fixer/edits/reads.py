"""Moves the reading of a value that is only logged to after the sync, where it costs no graph."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence

import libcst as cst

from xlalog.fixer.edits import syncs
from xlalog.fixer.edits.uploads import as_upload
from xlalog.fixer.rewrite import Candidate, Rewrite, atom, bare, expression, replaced
from xlalog.fixer.source import (
    CONDITIONAL,
    SourceFile,
    Statement,
    called,
    changed,
    dotted,
    find,
    is_sync,
    lone_call,
    only,
    receiver,
    variables,
    walk,
)

_READS = ("item", "tolist", "cpu", "numpy")
_TESTS = ("isnan", "isinf", "isfinite", "any", "all")
_EXITS = ("sys.exit", "exit", "quit")
_ENDINGS = ("Error", "Exception", "Exit", "exit", "quit")
# What these do is lost with the process, so it does no harm if they run before an error ends it.
_UPDATES = frozenset(
    "backward zero_grad step optimizer_step reduce_gradients parameters clip_grad_norm_ "
    "clip_grad_value_".split()
)
_OUTPUTS = frozenset(
    "print master_print log info debug warning write add_scalar add_scalars log_metric log_metrics "
    "set_postfix set_description".split()
)
RECORDS = _OUTPUTS | {"append", "extend", "update", "add"}
_PURE = frozenset(
    "float int str len max min sum abs round format join dict list items size numel detach exp "
    "sqrt get_last_lr time perf_counter".split()
).union(_READS, _TESTS)
_WHY = "Read after the sync: an earlier read makes XLA run part of the step twice."


def read_after_sync(
    source: SourceFile, statement: Statement, errors_are_final: bool = True
) -> Iterator[Candidate]:
    """A check that ends the job may move too, if `errors_are_final`: no caller catches them."""
    last = syncs.end_of_step(source, statement)
    if last and source.line(last) < source.line(statement):
        yield from syncs.add_sync(source, statement)
    elif text := _Move(source, statement, {}, errors_are_final).text():
        yield Candidate("read-after-sync", "read the value after the sync", text)
    elif text := _in_step_closure(source, statement):
        yield Candidate("read-in-closure", "log the value in a step closure", text)


def metric_on_cpu(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """For `metric.update(...)`, if the file does nothing else with it but compute and reset."""
    call = lone_call(statement)
    name = dotted(receiver(call) if called(call) == "update" else call and call.func)
    built = source.definition(name)
    if call is None or built is None or not (upload := as_upload(source, built)):
        return
    users = (dotted(source.parent(node)) for node in source.mentions(name))
    others = [one for one in users if one not in (f"{name}.compute", f"{name}.reset")]
    if len(others) != 2 or any(argument.star for argument in call.args):
        return
    move = _Move(source, statement, {argument.value: ".cpu()" for argument in call.args})
    move.rewrite.swap(built, upload.on_host)
    if text := move.text():
        yield Candidate(
            "metric-on-cpu", "keep the metric on the CPU, and update it after the sync", text
        )


def _read_tensors(node: cst.CSTNode) -> list[cst.BaseExpression]:
    """The `x` of each `x.item()`, `x.detach().cpu().numpy()` and `float(x)`."""
    tensors = []
    for call in find(node, cst.Call):
        tensor = receiver(call) if called(call) in _READS else None
        if dotted(call.func) in ("float", "int") and len(call.args) == 1:
            tensor = call.args[0].value
        while called(tensor) == "detach":
            tensor = receiver(tensor)
        if tensor and variables(tensor) and not _read_tensors(tensor):
            tensors.append(tensor)
    return tensors


class _Move:
    """Moves a statement past the sync, with the logging that depends on it.

    A tensor that it reads is still computed where it was, so it has the value that it had.
    `handed_over` names further tensors, each with the call that reads it.
    """

    def __init__(
        self,
        source: SourceFile,
        statement: Statement,
        handed_over: dict[cst.BaseExpression, str],
        errors_are_final: bool = False,
    ) -> None:
        self._source = source
        self._statement = statement
        self._handed_over = handed_over
        self._errors_are_final = errors_are_final and not source.is_in_a_try(statement)
        self._names: list[str] = []
        self.rewrite = Rewrite(source)

    def text(self) -> str | None:
        source, rewrite = self._source, self.rewrite
        route = self._route()
        if route is None:
            return None
        first, passed, sync = route
        moving, staying = [first], []
        for one in passed:
            used = variables(*moving) - variables(
                *(t for m in moving for t in self._computed_early(m))
            )
            if variables(one) & _written(*moving) or _written(one) & used:
                moving.append(one)
            else:
                staying.append(one)
        moved = [
            self._moved(one, [s for s in staying if source.line(s) > source.line(one)])
            for one in moving
        ]
        leaves = (node for one in passed for node in walk(one))
        if None in moved or any(
            isinstance(n, cst.Break | cst.Continue | cst.Return) for n in leaves
        ):
            return None
        if any(map(_is_check, moving)) and not (
            self._errors_are_final and all(map(_leaves_nothing, staying))
        ):
            return None
        if not is_sync(sync):
            rewrite.insert_after(sync, syncs.sync_call(source, rewrite), syncs.WHY)
        for index, one in enumerate(filter(None, moved)):
            rewrite.insert_after(sync, one, _WHY * (index == 0))
        # The reads that an earlier cure moved here now come under the same comment.
        for follower in source.after(sync)[:1]:
            others = [line for line in follower.leading_lines if _WHY not in source.code(line)]
            rewrite.remove(follower)
            rewrite.insert_after(sync, follower.with_changes(leading_lines=others))
        return rewrite.text()

    def _route(self) -> tuple[Statement, list[Statement], Statement] | None:
        """What moves, what it passes, and the sync, or else the statement for one to follow."""
        source, first = self._source, self._statement
        passed: list[Statement] = []
        last = syncs.end_of_step(source, first)
        for holder in source.outward(first):
            if isinstance(holder, cst.If):
                first, passed = holder, []
            elif holder is not self._statement and not isinstance(holder, cst.With):
                return None
            for one in source.after(holder):
                if is_sync(one):
                    return first, passed, one
                passed.append(one)
                if one is last:
                    return first, passed, one
        return None

    def _computed_early(self, statement: Statement) -> list[cst.BaseExpression]:
        """The tensors that the statement reads every time that it is reached."""
        source = self._source
        tensors = [
            *_read_tensors(statement),
            *(self._handed_over if statement is self._statement else ()),
        ]
        inside = set(walk(statement))
        return _tested_tensors(statement) + [
            tensor
            for tensor in tensors
            if not any(isinstance(n, CONDITIONAL) and n in inside for n in source.around(tensor))
        ]

    def _moved(self, statement: Statement, passed: Sequence[Statement]) -> Statement | None:
        """The statement as it reads after the sync, or None if it might do something else there."""
        source = self._source
        fresh = self._fresh(statement) - changed(*passed)
        swaps = {}
        for tensor in self._computed_early(statement):
            kept = source.code(tensor)
            plain = receiver(tensor) if called(tensor) == "detach" else tensor
            if dotted(plain) not in fresh:
                kept = self._keep(statement, tensor)
            swaps[tensor] = kept + self._handed_over.get(tensor, "")
        rest = replaced(source, statement, dict.fromkeys(swaps, "0"))
        if not _is_logging(
            rest, is_metric=statement is self._statement and bool(self._handed_over)
        ):
            return None
        # Anything else may be changed by any statement that names it, as weights are by a step.
        unsure = variables(rest) - fresh - set(dir(builtins))
        local = changed(rest) | {n for c in find(rest, cst.CompFor) for n in variables(c.target)}
        late = [
            *_read_tensors(rest),
            *(a.value for c in find(rest, cst.Call) if called(c) == "update" for a in c.args),
        ]
        if unsure & variables(*passed) or variables(*late) - fresh - local - set(dir(builtins)):
            return None
        if any(one.attr.value == "grad" for one in find(rest, cst.Attribute)):
            return None
        self.rewrite.remove(statement)
        lines = [line for line in statement.leading_lines if line.comment]
        moved: Statement = replaced(source, statement, swaps).with_changes(leading_lines=lines)
        return moved

    def _fresh(self, statement: Statement) -> set[str]:
        """The names that this step has bound so far. No optimizer changes what they hold."""
        source = self._source
        names: set[str] = set()
        for holder in source.outward(statement):
            if isinstance(holder, cst.For | cst.While):
                return names | (variables(holder.target) if isinstance(holder, cst.For) else set())
            for one in (
                node for earlier in source.before(holder) for node in find(earlier, cst.Assign)
            ):
                if not dotted(one.value):
                    names |= {n for n in changed(one) if "." not in n}
        return names

    def _keep(self, statement: Statement, tensor: cst.BaseExpression) -> str:
        """Compute the tensor in the statement's place, and return its new name."""
        source = self._source
        subject = min(_written(statement) - {"print"} or {"logged"}).removeprefix("self.")
        wanted, value = f"{subject}_now", _snapshot(source, tensor)
        if tensor in _tested_tensors(statement):
            tests = [
                called(call) for call in find(tensor, cst.Call) if called(call).startswith("is")
            ]
            wanted, value = f"is_{tests[0][2:]}" if tests else "check", bare(source, tensor)
        self._names.append(name := source.unused_name(wanted, self._names))
        value = source.code(expression(value, source))
        self.rewrite.insert_before(statement, f"{name} = {value}")
        return name


def _snapshot(source: SourceFile, tensor: cst.BaseExpression) -> str:
    """Code for a tensor's present value, which holds on to no graph."""
    if dotted(source.parent(source.parent(tensor)).children[0]) in ("float", "int"):
        is_new = isinstance(tensor, cst.Call | cst.BinaryOperation)
        return bare(source, tensor) if is_new else f"{atom(source, tensor)} + 0"
    if not isinstance(tensor, cst.Call | cst.BinaryOperation):
        return f"{atom(source, tensor)}.detach().clone()"
    is_detached = source.is_without_grad(tensor) or called(tensor) == "detach"
    return bare(source, tensor) if is_detached else f"{atom(source, tensor)}.detach()"


def _written(*statements: cst.CSTNode) -> set[str]:
    """What logging changes: its variables, the lists that it appends to, and `print`."""
    calls = (c for one in statements for c in find(one, cst.Call) if called(c) in RECORDS)
    return changed(*statements) | variables(*(call.func for call in calls))


def _is_logging(statement: cst.CSTNode, is_metric: bool = False) -> bool:
    """Whether it only does sums, records values, writes them out, or ends the job."""
    if isinstance(only(statement), cst.Assert | cst.Raise) or _is_exit(statement):
        calls = find(statement, cst.Call)
        return all(called(c) in _PURE or called(c).endswith(_ENDINGS) for c in calls)
    if isinstance(statement, cst.If):
        parts = (
            [*statement.body.body]
            if isinstance(statement.body, cst.IndentedBlock)
            else [statement.body]
        )
        if _stores_in_an_object(statement):
            return False
        return not statement.orelse and _is_pure(statement.test) and all(map(_is_logging, parts))
    small = only(statement)
    if not isinstance(small, cst.Expr | cst.Assign | cst.AugAssign):
        return False
    # What is stored in an object may steer the update, unless it is a plain running total.
    is_total = isinstance(small, cst.AugAssign) and isinstance(small.operator, cst.AddAssign)
    if _stores_in_an_object(small) and not is_total:
        return False
    call = lone_call(statement)
    if call and (is_metric or called(call) in RECORDS):
        return all(_is_pure(argument) for argument in call.args)
    return _is_pure(statement)


def _is_exit(statement: cst.CSTNode) -> bool:
    return dotted(getattr(lone_call(statement), "func", None)) in _EXITS


def _is_check(statement: Statement) -> bool:
    """Whether it may end the job."""
    return any(isinstance(one, cst.Assert | cst.Raise) or _is_exit(one) for one in walk(statement))


def _tested_tensors(statement: Statement) -> list[cst.BaseExpression]:
    """Of a check, each condition such as `loss.isnan()`, which is read by being tested."""
    waiting = [getattr(only(statement) or statement, "test", None)] if _is_check(statement) else []
    found = []
    for test in waiting:
        if isinstance(test, cst.UnaryOperation):
            waiting.append(test.expression)
        elif isinstance(test, cst.BooleanOperation):
            # The left side may be what makes the right one safe to compute.
            is_unguarded = (
                variables(test.left) >= variables(test.right) and called(test.left) in _TESTS
            )
            waiting += [test.left, test.right][: 1 + is_unguarded]
        elif test and not _read_tensors(test) and _is_pure(test):
            is_of_a_number = dotted(getattr(test, "func", None)).startswith(("math.", "np."))
            found += [test] * (called(test) in _TESTS and not is_of_a_number)
    return found


def _leaves_nothing(statement: Statement) -> bool:
    """Whether the statement can run on a bad loss, and leave no file with bad weights behind."""
    calls = map(called, find(statement, cst.Call))
    return all(name in _UPDATES or name in _PURE for name in calls)


def _stores_in_an_object(node: cst.CSTNode) -> bool:
    stores = (one for one in walk(node) if isinstance(one, cst.AssignTarget | cst.AugAssign))
    return any(
        isinstance(part, cst.Attribute | cst.Subscript) for s in stores for part in walk(s.target)
    )


def _is_pure(node: cst.CSTNode) -> bool:
    on_device = {call for tensor in _read_tensors(node) for call in find(tensor, cst.Call)}
    return all(called(call) in _PURE or call in on_device for call in find(node, cst.Call))


def _in_step_closure(source: SourceFile, statement: Statement) -> str | None:
    """For output from wherever the sync is out of sight. Nothing can depend on when it happens."""
    call, tensors = lone_call(statement), _read_tensors(statement)
    if call is None or called(call) not in _OUTPUTS or not tensors:
        return None
    if any(isinstance(node, CONDITIONAL) for node in walk(call)):
        return None
    names: list[str] = []
    for _ in tensors:
        names.append(source.unused_name("value", names))
    body = replaced(source, call, dict(zip(tensors, names, strict=True)))
    if not all(_is_pure(argument) for argument in body.args):
        return None
    rebound = sorted(variables(body) & changed(source.scope(statement)))
    # An attribute, such as a count of steps, would be read only when the closure runs.
    if any("." in name for name in rebound) or any(
        name.startswith("self.") for name in variables(*body.args)
    ):
        return None
    parameters = ", ".join(
        [*names, *(f"{name}={name}" for name in rebound if name in variables(*body.args))]
    )
    given = ", ".join(_snapshot(source, tensor) for tensor in tensors)
    rewrite = Rewrite(source)
    rewrite.swap(call, f"xm.add_step_closure(lambda {parameters}: {source.code(body)}, [{given}])")
    rewrite.explain(statement, _WHY)
    rewrite.need("torch_xla.core.xla_model", alias="xm")
    return rewrite.text()
