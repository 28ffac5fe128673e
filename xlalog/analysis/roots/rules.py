"""The ordered rules for recompiles, reads and fallbacks. The first that answers is taken."""

from typing import Any, NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.cures.fallbacks import forward_op
from xlalog.analysis.repeats.counters import Counted, Evictions
from xlalog.analysis.repeats.sweeps import Sweep
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.roots import Rule
from xlalog.analysis.roots.compile import compiled_function
from xlalog.analysis.roots.fresh_data import needs_only_the_batch
from xlalog.analysis.roots.libraries import in_a_library, known_cure, varying_branch
from xlalog.analysis.roots.own_code import for_input, rewrites
from xlalog.analysis.roots.trail import is_upload_line, quoting, trail_of
from xlalog.analysis.roots.user_source import UserSource
from xlalog.model.code import Code
from xlalog.model.diagnosis import Diagnosis, Observation, Root, RootKind
from xlalog.model.graph import Frame
from xlalog.model.samples import Unsynced
from xlalog.model.terms import Reason

_DEFAULT_CACHE = 2048  # Graphs, unless XLA_COMPILATION_CACHE_SIZE is set.
UPLOAD_WITHIN_LINES = 12
"""An upload further above its use than this is probably another function's variable."""


class Loaded(NamedTuple):
    """A loader gives the input, and `others` that change too. `maker` sets its size."""

    others: tuple[str, ...]
    maker: str | None


def _without_a_line(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    """What no single line's code explains, and notes, which need no cure."""
    match seen.facts:
        case Sweep():
            return Diagnosis(cures=(cure("stack-and-read"),))
        case Evictions(graphs):
            return Diagnosis(cures=(cure("larger-cache", size=max(_DEFAULT_CACHE, 2 * graphs)),))
        case Unsynced():
            return Diagnosis(cures=(cure("add-sync"),), library_lines=())
        case Counted():
            return Diagnosis()
        case Variation(repeat) if not seen.is_problem or (
            repeat.leader and repeat.leader.place.user
        ):
            return Diagnosis()
    return None


def _loaded_input(context: Context, seen: Observation[Variation]) -> Diagnosis | None:
    """The tensor of a loader's batches that was seen in the most of the changing shapes."""
    wanted = {shape.dims for shape in seen.facts.shapes}
    if seen.reason != Reason.SHAPE or seen.facts.sized_by:
        return None
    changing = [
        (len(wanted.intersection(shapes)), name, loader)
        for code in context.run.facts(Code)
        for loader in code.loaders
        for name, shapes in loader.shapes.items()
        if len(shapes) > 1 and wanted.intersection(shapes)
    ]
    if not changing:
        return None
    _, name, loader = max(changing, key=lambda one: one[0])
    cures, frame = for_input(context, seen.facts, name), loader.maker
    if not frame:
        classes = filter(str.isidentifier, [loader.library_class or "", "DataLoader"])
        built = context.once(UserSource).call_to(list(classes), seen.place.user)
        frame = built.frame if built else None
        if "pad_to_multiple_of" in loader.options and not loader.is_dataset:
            cures = [cure("pad-to-multiple", collator=loader.library_class)]
    others = tuple(one for one, shapes in loader.shapes.items() if len(shapes) > 1 and one != name)
    facts = Loaded(others, loader.maker.function if loader.maker else None)
    root = Root(RootKind.INPUT, name, frame)
    return Diagnosis(root, tuple(cures), origin=frame, library_lines=(), facts=facts)


def _growing_tensor(context: Context, seen: Observation[Variation]) -> Diagnosis | None:
    if (cat := seen.facts.grown_by) is None:
        return None
    place = context.stacks.node_place(cat.frames)
    if library := place.library:
        id = "static-cache" if library.basename == "cache_utils.py" else "full-size-buffer"
        root = Root(RootKind.FUNCTION, f"{library.file}:{library.function}", place.user)
        found = Diagnosis(root, (cure(id, name="the tensor"),), origin=place.user)
        return quoting(found, trail_of(context, cat.frames))
    names = statements.assigned(statements.parsed(context.sources.line(place.user)))
    cures = (cure("full-size-buffer", name=f"`{names[0]}`" if names else "the tensor"),)
    named = Root(RootKind.INPUT, names[0], place.user) if names else None
    return Diagnosis(named, cures, origin=place.user, library_lines=())


def _plain_input(context: Context, seen: Observation[Variation]) -> Diagnosis | None:
    """An input is located where it is first used, which says nothing about why it changes."""
    frames = context.stacks.library_frames(seen.place.frames)
    if not seen.facts.is_batch or (frames and is_upload_line(context, frames[0])):
        return None
    name, upload = _upload_for(context, seen.place.user)
    is_torch = bool(frames) and not any(map(context.stacks.is_third_party, frames))
    return Diagnosis(
        Root(RootKind.INPUT, name, upload) if name else None,
        tuple(rewrites(context, seen, name and f"`{name}`")),
        origin=None if upload == seen.place.user else upload,
        library_lines=() if is_torch else None,
    )


def _upload_for(context: Context, line: Frame | None) -> tuple[str, Frame | None]:
    """The variable, and the line that uploads it: this one, or the nearest above whose it uses."""
    own = statements.parsed(context.sources.line(line))
    for above in range(UPLOAD_WITHIN_LINES + 1) if line and own else ():
        frame = line and line._replace(line=line.line - above)
        statement = statements.parsed(context.sources.line(frame))
        names = statements.assigned(statement)
        builds = any(statements.called(node)[:1].isupper() for node in statements.nodes(statement))
        if frame and is_upload_line(context, frame) and not (above and builds):
            wanted = [name for name in names if not above or name in statements.used(own)]
            if wanted or not above:
                return wanted[0] if len(wanted) == 1 or above else "", frame
    return "", None


def _fresh_data(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    """A slice of changing size would change on its way to the device just the same."""
    trail = trail_of(context, seen.place.frames)
    if trail:
        # A loader that works on the device has no .to(device) to move anything before.
        could_move = seen.reason != Reason.GROWTH and not trail[-1].frame.function.endswith(
            ("iter__", "next__")
        )
    else:
        could_move = seen.reason == Reason.CONSTANT
    if not (could_move and needs_only_the_batch(context, seen.place)):
        return None
    return Diagnosis(cures=(cure("before-upload"), *(() if trail else rewrites(context, seen))))


def _own_code(context: Context, seen: Observation[Any]) -> Diagnosis:
    cures = tuple(rewrites(context, seen))
    if seen.place.user or not seen.ops:
        return Diagnosis(cures=cures)
    # A fallback in the backward pass has no stack, but the user may call its op by name.
    names = [forward_op(op).rpartition(":")[2] for op in seen.ops]
    call = context.once(UserSource).call_to(list(filter(str.isidentifier, names)), None)
    return Diagnosis(cures=cures, origin=call.frame if call else None)


FOR_ROUND_TRIPS: tuple[Rule, ...] = (known_cure, _fresh_data, in_a_library, _own_code)
FOR_RECOMPILES: tuple[Rule, ...] = (
    compiled_function,
    _without_a_line,
    known_cure,
    _loaded_input,
    _growing_tensor,
    _plain_input,
    _fresh_data,
    varying_branch,
    in_a_library,
    _own_code,
)
