"""Capture folders written to order, for endings that are slow or hard to bring about for real."""

import json

from support import SITE, SYNC, block, digest, section, step_graph, user

from xlalog.model.crash import Ending
from xlalog.model.graph import Frame
from xlalog.store import capture, codec

SCRIPT = "/home/dev/project/train.py"
IN_SYNC = Frame("sync", f"{SITE}/torch_xla/torch_xla.py", 87)
FINISHED, RAISED, VANISHED = Ending(True, False), Ending(True, True), Ending(False, False)
KILLED = {"ended": "signal", "signal": "SIGKILL"}
TERMINATED = {"ended": "signal", "signal": "SIGTERM"}
RUNNING = {"ended": "unknown"}


def at(line, function="main"):
    return Frame(function, SCRIPT, line)


def exited(status, *command):
    return {"ended": "exit", "exit_status": status} | ({"command": command} if command else {})


def traceback(error, *frames):
    """Frames come outermost first."""
    lines = (f'  File "{one.file}", line {one.line}, in {one.function}\n' for one in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}{error}\n"


def process(*facts, fault="", runs=None, blocks=""):
    """`runs` holds a graph's text for each sync, or a pair of it and the line that reads it."""
    return facts, fault, [step_graph()] * 8 if runs is None else runs, blocks


def write_capture(folder, ending, *processes, console="", device="CPU"):
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    manifest = capture.Manifest(2, command=("python", "train.py"))._asdict() | ending
    write(folder / "manifest.json", json.dumps({"format": capture.MANIFEST, **manifest}))
    write(folder / "console.log", console)
    for rank, (facts, fault, runs, blocks) in enumerate(processes):
        home = folder / "processes" / f"trainer-{rank}"
        state = capture.Process("trainer", rank, rank, device=device)._asdict()
        write(home / "process.json", json.dumps({"format": capture.PROCESS, **state}))
        dumped = (
            section(run) if isinstance(run, str) else section(run[0], user(run[1])) for run in runs
        )
        files = {"fault.txt": fault, "graphs.txt.0": "".join(dumped), "analysis.log": blocks}
        for document in (codec.dump(fact, object) for fact in facts):
            files[f"{document['format'].removeprefix('xlalog-')}.json"] = json.dumps(document)
        for name, text in files.items():
            if text:
                write(home / name, text)
    return folder


def blocks_of(runs, gigabytes):
    """The analysis blocks of some syncs. `gigabytes` gives each graph's temporaries."""
    text = ""
    for position, graph in enumerate(runs):
        if graph not in runs[:position]:
            sizes = ["=" * 80, f"Intermediate tensor size: {gigabytes[graph]:f} GB", "=" * 80]
            text += block("Compilation", digest(graph), SYNC, user(20))
            text += "".join(f"\nPost Compilation Analysis: {line}" for line in sizes) + "\n"
        text += block("Execution", digest(graph), SYNC, user(20))
    return text
