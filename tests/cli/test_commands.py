"""The commands as a user runs them."""

import csv
import gc
import importlib
import io
import json
import os
import pkgutil
import re
import select
import subprocess
import sys

import pytest
from support import (
    PASTES,
    RUNS,
    SYNC,
    files_of,
    logs,
    paste,
    run_cli,
    section,
    step_graph,
    user,
)

import xlalog
import xlalog.read
from xlalog.model.patterns import regex


@pytest.mark.parametrize(
    "path", [*map(logs, RUNS), *map(paste, PASTES)], ids=lambda p: p.parent.name
)
def test_the_report_fits_80_columns(path):
    lines = xlalog.analyze(path).render().split("\n")
    assert max(map(len, lines)) <= 80
    assert all(line == line.rstrip() for line in lines)


def test_stacks_are_cut_unless_asked():
    cut, full = (
        run_cli("analyze", logs("spawn-2.9"), *flag).stdout for flag in ([], ["--full-stacks"])
    )
    assert cut.startswith("Healthy: 16 executions, 2 compilations on 2 ranks")
    assert re.search(r"_mp_fn \(.*\)\n +\.{10}\n", cut)
    assert ("threading.py" in cut, "threading.py" in full, ".........." in full) == (
        False,
        True,
        False,
    )


def on_a_terminal(*args, env=(), feed=None):
    """Output with stdout and stderr on one terminal. `feed` is sent to stdin once any appears."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {
        "TERM": "xterm",
        **dict(env),
    }
    command = [sys.executable, "-m", "xlalog", *map(str, args)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        if feed:
            select.select([ours], [], [], 60)
            child.stdin.write(feed)
        child.stdin.close()
        output = b""
        while True:
            try:
                if not (data := os.read(ours, 65536)):
                    break
            except OSError:
                break
            output += data
    os.close(ours)
    return output.decode()


def test_colour_only_on_a_terminal_that_wants_it():
    path = logs("item-sync-2.9")
    # On a slow machine a progress bar appears too, and moves the cursor.
    style = re.compile(r"\x1b\[[\d;]*m")
    assert style.search(on_a_terminal("analyze", path))
    assert not style.search(on_a_terminal("analyze", path, env={"NO_COLOR": "1"}))
    assert "\x1b" not in run_cli("analyze", path).stdout


def test_slow_input_shows_progress():
    shown = on_a_terminal("analyze", "-", feed=files_of("healthy-2.9")["console.log"])
    assert shown.index("Reading") < shown.index("Healthy")


def test_a_closed_pipe_is_no_error_message():
    command = [sys.executable, "-m", "xlalog", "export", "nodes", logs("bert-padding-2.9")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline().startswith(b"graph,id,op")
        child.stdout.close()
        assert child.stderr.read() == b""


def test_a_name_finds_its_numbered_files():
    done = run_cli("analyze", logs("rank-branch-2.9") / "graphs.txt", "--format", "json")
    assert json.loads(done.stdout)["summary"]["ranks"] == 3


def test_graph_and_diff():
    path = logs("slice-index-2.9-hlo")
    hashes = re.findall(r"  ([0-9a-f]{8})  train.py:16", run_cli("graph", path).stdout)
    assert len(hashes) == 8
    assert re.search(
        r"train.py:12\n.*\n  %2 = f32\[2,4\] slice\(%1\)", run_cli("graph", path, hashes[0]).stdout
    )
    shown = run_cli("diff", path, hashes[1], hashes[4]).stdout
    assert "constant  train.py:12\n  slice changes from {[0:2], [1:5]} to {[0:2], [4:8]}." in shown
    assert "the same graph" in run_cli("diff", path, hashes[1], hashes[1]).stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["graph", logs("healthy-2.9"), "zz"], "no graph's hash starts with zz"),
        (["graph", logs("batch-shape-2.9"), ""], "starts several hashes"),
        (["graph", paste("analysis-unfenced-redacted-paths"), "60"], "but not its graph"),
        (["graph", paste("profiler-quoted-and-hand-edited")], "names no graphs"),
        (["analyze", logs("healthy-2.9"), "-o", "/no/such/folder/r.html"], "r.html"),
        (["analyze", paste(PASTES[0]), "-o", paste(PASTES[0])], "is also an input"),
    ],
)
def test_errors_are_one_line(args, words):
    done = run_cli(*args)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    ("path", "gate", "status"),
    [
        (logs("batch-shape-2.9"), [], 0),
        (logs("batch-shape-2.9"), ["--fail-on", "recompile,host-sync"], 3),
        (logs("batch-shape-2.9"), ["--fail-on", "host-sync"], 0),
        (logs("batch-shape-2.9"), ["--fail-on", "recompiles"], 2),
        (logs("healthy-2.9"), ["--fail-on", "any", "--max-compilations", "2"], 0),
        (logs("healthy-2.9"), ["--max-compilations", "1"], 3),
        (logs("crash-2.9"), ["--fail-on", "recompile"], 3),
        (paste("ir-2020-attributes-fence-glued"), ["--fail-on", "recompile"], 3),
        (paste("profiler-quoted-and-hand-edited"), ["--max-compilations", "9"], 3),
        (paste("profiler-warning-prefix-frame-summary"), ["--fail-on", "recompile"], 3),
    ],
)
def test_gates(path, gate, status):
    done = run_cli("analyze", path, *gate)
    assert done.returncode == status
    assert bool(done.stdout) == (status != 2)


@pytest.mark.parametrize(
    ("name", "start"), [("r.html", "<!doctype"), ("r.md", "#"), ("r.json", "{"), ("r", "1 problem")]
)
def test_the_output_name_implies_the_format(tmp_path, name, start):
    done = run_cli("analyze", logs("item-sync-2.9"), "-o", tmp_path / name)
    text = (tmp_path / name).read_text(encoding="utf-8")
    assert (done.stdout, text.lower().startswith(start)) == ("", True)
    assert ("/home/dev" in text) == (name in ("r.json", "r"))


@pytest.mark.parametrize(("table", "rows"), [("nodes", 27), ("events", 16), ("sites", 2)])
def test_export(table, rows):
    path = logs("item-sync-2.9")
    exported = list(csv.DictReader(io.StringIO(run_cli("export", table, path).stdout)))
    frame = getattr(xlalog.load(path), f"{table}_frame")()
    assert list(exported[0]) == list(frame.columns)
    assert (
        len(exported)
        == len(frame)
        == (xlalog.analyze(path).summary.nodes if table == "nodes" else rows)
    )
    assert {row["line"] for row in exported} >= {"14" if table == "nodes" else "15"}


def test_export_metrics():
    assert (
        "\nCachedCompile,counter,,14,\n"
        in run_cli("export", "metrics", logs("item-sync-2.9")).stdout
    )


def test_compare_follows_lines_that_moved(tmp_path):
    def run(name, rows, read_line, second_read=False):
        reads = section(step_graph(2, "exp"), user(read_line))
        reads += section(step_graph(2, "log"), user(70, "report")) * second_read
        (tmp_path / name).write_text(
            "".join(reads + section(step_graph(n), SYNC, user(30)) for n in rows)
        )
        return tmp_path / name

    before, after = run("a", range(3, 11), 15), run("b", [8] * 8, 19, second_read=True)
    result = json.loads(run_cli("compare", before, after, "--format", "json").stdout)
    assert [finding["kind"] for finding in result["fixed"]] == ["recompile"]
    assert [finding["line"] for finding in result["new"]] == [70]
    assert [(pair["before"]["line"], pair["after"]["line"]) for pair in result["unchanged"]] == [
        (15, 19)
    ]
    shown = run_cli("compare", before, after).stdout
    assert shown.startswith("1 fixed, 1 new, 1 unchanged")
    assert re.search(r"\n +9 +3  compilations\n", shown)
    assert run_cli("compare", before, run("c", [8], 19)).stdout.startswith("2 not seen again")
    blind = paste("profiler-warning-prefix-frame-summary")
    assert run_cli("compare", before, blind).stdout.startswith("2 not seen again")


@pytest.mark.parametrize(
    "command", ["capture", "analyze", "graph", "diff", "compare", "bundle", "export", "doctor"]
)
def test_help_has_an_example(command):
    assert re.search(rf"Examples?:\s+xlalog {command}", run_cli(command, "--help").stdout)


def test_a_small_run_imports_only_what_its_input_needs():
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "from xlalog.__main__ import main; main()"
    )
    command = [sys.executable, "-c", code, "analyze", logs("batch-shape-2.9"), "--format", "json"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    libraries = "torch torch_xla pandas numpy google cattrs jinja2 libcst yaml fsspec".split()
    ours = "capture fixer report.redact report.view".split()
    ours += "read.graphs.proto read.graphs.hlo read.profile".split()
    assert "lark" in modules
    assert {*libraries, *(f"xlalog.{name}" for name in ours)} & set(modules) == set()


def test_every_pattern_that_waits_for_its_first_use_compiles():
    for module in pkgutil.walk_packages(xlalog.read.__path__, "xlalog.read."):
        importlib.import_module(module.name)
    waiting = [one for one in gc.get_objects() if type(one) is type(regex(""))]
    assert len(waiting) > 200
    assert all(one.search.__self__.pattern == one.pattern for one in waiting)


def test_the_python_api():
    run = xlalog.load(logs("batch-shape-2.9"))
    report = xlalog.analyze(run)
    assert report.to_dict()["findings"][0]["line"] == report.problems[0].line == 17
    assert len(run.graph(next(iter(run.graphs))[:6]).nodes) == next(iter(run.graphs.values())).nodes
    assert report.metrics_frame().set_index("name").loc["CompileTime", "samples"] == 8
    assert run.events_frame().compiled.sum() == 8
    assert report._repr_html_().startswith("<iframe")
    assert repr(report).startswith("<xlalog.Report: 1 problem in 8 executions")


DUMP = "graphs.txt.0"


@pytest.mark.parametrize(
    ("inputs", "kinds", "reason"),
    [
        ([logs("batch-shape-2.9")], ["recompile", "host-sync"], "1 recompile finding"),
        ([logs("healthy-2.9"), "missing.log"], ["any"], "was not read"),
        ([logs("fallback-2.9") / DUMP], ["cpu-fallback"], "rule out cpu-fallback"),
        ([logs("crash-2.9") / DUMP], ["crash"], "rule out crash"),
        ([logs("healthy-2.9") / DUMP], ["slow-compile"], "rule out slow-compile"),
        ([logs("rank-branch-2.9") / "graphs.txt.1"], ["rank-divergence"], "rule out rank-"),
        ([logs("healthy-2.9") / DUMP], ["any"], None),
        ([logs("healthy-2.9")], ["crash,cpu-fallback", "slow-compile"], None),
    ],
)
def test_a_gate_passes_only_on_what_it_could_see(inputs, kinds, reason):
    done = run_cli("analyze", *inputs, *(f"--fail-on={kind}" for kind in kinds))
    assert (done.returncode, (reason or "") in done.stderr) == (3 if reason else 0, True)


@pytest.mark.parametrize(("gate", "status"), [([], 0), (["--fail-on", "recompile"], 3)])
def test_a_reader_that_leaves_does_not_change_the_status(gate, status):
    gone, pipe = os.pipe()
    os.close(gone)
    command = [sys.executable, "-m", "xlalog", "analyze", logs("batch-shape-2.9"), *gate]
    assert subprocess.run(command, stdout=pipe, stderr=subprocess.DEVNULL).returncode == status
    os.close(pipe)


def test_a_closed_stdout_is_one_line():
    command = [sys.executable, "-m", "xlalog", "analyze", logs("healthy-2.9")]
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("xlalog: stdout is closed")) == (1, True)


def test_a_file_found_by_its_suffix_is_not_overwritten(tmp_path):
    (tmp_path / DUMP).write_text(text := section(step_graph()))
    done = run_cli("analyze", "graphs.txt", "-o", DUMP, cwd=tmp_path)
    assert (done.returncode, (tmp_path / DUMP).read_text()) == (1, text)


def test_a_zip_comes_from_bundle(tmp_path):
    done = run_cli("analyze", logs("healthy-2.9"), "-o", tmp_path / "r.zip")
    assert (done.returncode, "bundle" in done.stderr, os.listdir(tmp_path)) == (2, True, [])


@pytest.mark.parametrize(
    ("run", "part", "headline"),
    [
        ("batch-shape-2.9", "console.log", "0 fixed, 0 new, 1 unchanged"),
        ("batch-shape-2.9", "metrics.txt", "0 fixed, 0 new, 1 unchanged"),
        ("fallback-2.9", DUMP, "1 not seen again"),
        ("rank-branch-2.9", "graphs.txt.1", "2 not seen again"),
    ],
)
def test_leaving_out_a_file_fixes_nothing(run, part, headline):
    assert run_cli("compare", logs(run), logs(run) / part).stdout.startswith(headline)


@pytest.mark.parametrize("form", ["text", "json"])
def test_any_format_is_redacted_on_request(form):
    report = xlalog.analyze(logs("batch-shape-2.9"))
    assert "/home/dev" in report.render(form)
    assert "/home/dev" not in report.render(form, redact=True)


def test_a_logs_text_is_not_taken_for_a_path():
    with pytest.raises(xlalog.XlalogError, match=r"^an input is a path, not a log's text"):
        xlalog.analyze(section(step_graph()))


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("item-sync-2.9", "item-sync-2.9", 0),
        ("item-sync-2.9", "healthy-2.9", 0),
        ("healthy-2.9", "item-sync-2.9", 3),
        ("crash-2.9", "crash-2.9", 3),
    ],
)
def test_a_gate_on_new_problems(before, after, status):
    assert run_cli("compare", logs(before), logs(after), "--fail-on-new").returncode == status


def test_a_comparison_in_markdown_is_safe_to_post(tmp_path):
    error = "RuntimeError: torch_xla: @someone <b>x</b> in /home/someone/data"
    (tmp_path / "after").write_text(error)
    shown = run_cli("compare", logs("item-sync-2.9"), tmp_path / "after", "--format", "markdown")
    assert shown.stdout.startswith("## xlalog: 1 not seen again, 1 new, 0 unchanged\n")
    assert "| executions | 16 | unknown |" in shown.stdout
    assert "- **host-sync** `train.py:15` was 8 reads" in shown.stdout
    assert "`<b>x</b>`" in shown.stdout
    assert "someone" not in shown.stdout
