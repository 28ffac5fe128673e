"""Why the job died. Out-of-memory errors have a module of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.errors import RootError, message_lines, root_errors
from xlalog.analysis.findings import out_of_memory
from xlalog.analysis.stacks import Place
from xlalog.model.report import Finding, Kind
from xlalog.model.wording import plural, rank_list, shorten

_KNOWN = (
    (
        r"Could not find registered platform|Op type not registered|PJRT API version|"
        r"[Mm]ismatched PJRT|Unexpected PJRT_\w+ size",
        "The TPU runtime and the installed wheels do not match. Install torch, torch_xla and "
        "libtpu of one release. On Colab, remove any `%tensorflow_version` line: it switches "
        "the runtime.",
    ),
    (
        r"undefined symbol",
        "torch and torch_xla are from different releases. Install the same version of both; "
        "`xlalog doctor` checks this.",
    ),
    (
        r"libpython[\d.]+m?\.so",
        "torch_xla needs Python's shared library. Add the interpreter's lib folder to "
        "LD_LIBRARY_PATH (with conda, $CONDA_PREFIX/lib), or install the libpython3 package.",
    ),
    (
        r"Device or resource busy|already in use by|libtpu_lockfile|libtpu multi-process lock",
        "Another process holds the TPU. Find it with `sudo lsof -w /dev/accel* /dev/vfio/*` and "
        "end it, or restart the notebook's kernel; then remove /tmp/libtpu_lockfile.",
    ),
    (
        r"Runtime is already initialized|Cannot replicate if number of devices",
        "The XLA device was used before the workers were spawned. Move every use of it into the "
        "function that xmp.spawn or torch_xla.launch runs.",
    ),
    (
        r"Error while lowering",
        "torch_xla could not turn this op into XLA. Check the shapes and dtypes in the message, "
        "or write it with other ops. `xlalog capture` adds the line that made the node.",
    ),
    (
        r"Unexpected execution happens inside",
        "Something reads a tensor value or falls back to the CPU inside torch_xla.compile with "
        "full_graph=True. Move it out of the compiled function, or drop full_graph.",
    ),
    (
        r"not an XLA tensor|Expected XLA tensor|[Ee]xpected all tensors to be on the same device",
        "One of the operands is still on the CPU. Move it with .to(device).",
    ),
    (
        r"ShapeUtil::Compatible|cannot concatenate|[Ss]hapes? (?:are|is) not compatible|"
        r"[Ii]ncompatible shapes|size of tensor a|cannot be multiplied",
        "The operands' shapes do not fit. Print each .shape at this line, which runs no graph; "
        "a short last batch is a common cause.",
    ),
    (
        r"neuronx?-cc",
        "The Neuron compiler failed on this graph. Its log-neuron-cc.txt has the reason.",
    ),
    (
        r"DEADLINE_EXCEEDED|Socket closed|[Cc]onnection (?:reset|closed|refused)|Failed to connect",
        "This process lost another one. Read the other hosts' logs for the first error.",
    ),
)
_AT_A_SYNC = (
    "The error surfaced when a graph ran, so the op at fault may be on an earlier line. Add "
    "torch_xla.sync() calls to narrow it down, or run once with PJRT_DEVICE=CPU."
)
_OTHERWISE = "Run the line with CPU tensors: if it works there, report this to pytorch/xla."
_KILLED = "SIGKILL usually means that the host ran out of memory. Check `dmesg`."


def find(context: Context) -> Iterator[Finding]:
    environment = context.run.environment
    survived = environment.ended in ("exit", "steps") and not environment.exit_status
    stopped = environment.signal in ("SIGINT", "SIGTERM", "SIGHUP") or environment.ended == "steps"
    roots = [
        root
        for root in root_errors(context.run.crashes, context.stacks)
        if not (stopped and root.is_echo)
    ]
    for root in roots:
        finding = _finding(context, root, "info" if survived else "error")
        yield out_of_memory.refine(finding, root.crash)
    if not roots and not stopped and (environment.signal or environment.exit_status):
        ending = (
            f"was killed by {environment.signal}"
            if environment.signal
            else f"exited with status {environment.exit_status}"
        )
        yield context.finding(
            Place(),
            kind=Kind.CRASH,
            severity="error",
            message=f"The job {ending}, and printed no error that xlalog knows.",
            advice=_KILLED
            if environment.signal == "SIGKILL"
            else "Read the end of console.log in the capture.",
            evidence=tuple(_last_graph(context)),
        )


def _finding(context: Context, root: RootError, severity: str) -> Finding:
    crash, place = root.crash, root.place
    text = "\n".join(message_lines(crash))
    for later in root.chained[:2]:
        text += f"\nChained with {later.error}: {' '.join(message_lines(later)[:2])}"
    at_sync = place.inner and place.inner.function in ("mark_step", "sync")
    known = next((cure for pattern, cure in _KNOWN if re.search(pattern, text)), None)
    code = dict(zip(crash.frames, crash.code, strict=False)).get(place.user) if place.user else None
    return context.finding(
        place,
        kind=Kind.CRASH,
        severity=severity,
        message=shorten(f"{crash.error}: {text}" if text else crash.error, 3000),
        advice=known or (_AT_A_SYNC if at_sync else _OTHERWISE),
        source=context.sources.line(place.user) or code,
        evidence=tuple(_evidence(context, root, severity)),
        graphs=tuple(filter(None, [_last_key(context)])),
    )


def _evidence(context: Context, root: RootError, severity: str) -> Iterator[str]:
    if severity == "info":
        yield "The job went on, and exited with status 0."
    ranks = sorted(
        {crash.rank for crash in root.printings if crash.rank}, key=lambda r: (len(r), r)
    )
    printed = sum(crash.repeats for crash in root.printings)
    if printed > 1 or ranks:
        by = f", by rank{'s' * (len(ranks) > 1)} {rank_list(ranks)}" if ranks else ""
        yield f"Printed {plural(printed, 'time')}{by}."
    if native := max(crash.native_frames for crash in root.printings):
        yield f"{plural(native, 'C++ frame')} left out."
    yield from _last_graph(context)


def _last_key(context: Context) -> str | None:
    timeline = context.groups[0].timeline if context.groups else None
    return timeline.kinds[timeline.order[-1]].graph if timeline and timeline.order else None


def _last_graph(context: Context) -> Iterator[str]:
    if key := _last_key(context):
        group = context.groups[0]
        site = group.sites[group.timeline.order[-1]]
        nodes = context.run.graphs[key].nodes
        size = f" ({plural(nodes, 'node')})" if nodes else ""
        origin = f", from {site.user.place}" if site.user else ""
        yield f"The last graph was {key[:8]}{size}{origin}."
