"""`--xla_dump_to` folders of JAX and torchax."""

import tarfile

import pytest
from support import FIXTURES, codes, problems, run_cli

import xlalog
from xlalog.read.graphs import hlo

JAX = FIXTURES / "front_ends" / "jax"


def modules(name):
    with tarfile.open(JAX / "dump.tar.xz") as archive:
        names = [one for one in archive.getnames() if f".{name}." in one]
        return {one.partition("/")[2]: archive.extractfile(one).read().decode() for one in names}


def test_only_functions_that_recompile_from_one_line_are_found():
    """The job also has single ops of six widths, and one function called from six lines."""
    report = xlalog.analyze(JAX / "dump.tar.xz")
    assert sorted(problems(report), key=lambda problem: problem[2]) == [
        ("recompile", "constant", 7),
        ("recompile", "structure", 10),
        ("recompile", "unknown", 16),
        ("recompile", "shape", 35),
    ]
    assert [finding.cost.times for finding in report.findings] == [5] * 4
    assert (report.summary.compilations, codes(report)) == (74, set())
    assert "torch_xla" not in report.render() and "xlalog capture" not in report.render()


@pytest.mark.parametrize("name", ["torchax-eager-healthy", "torchax-jit-healthy"])
def test_a_healthy_torchax_job_has_no_finding_and_is_not_called_healthy(name):
    report = xlalog.analyze(JAX / f"{name}.tar.xz")
    assert (report.findings, report.warnings, report.verdict) == ((), (), "inconclusive")


@pytest.mark.parametrize(
    ("count", "severities"), [(3, []), (4, ["info"]), (5, ["info"]), (6, ["warning"])]
)
def test_how_many_programs_are_a_problem(tmp_path, count, severities):
    for name, text in list(modules("jit_model").items())[:count]:
        (tmp_path / name).write_text(text)
    assert [finding.severity for finding in xlalog.analyze(tmp_path).findings] == severities


def test_a_bundle_gives_the_same_findings(tmp_path):
    assert run_cli("bundle", JAX / "dump.tar.xz", "-o", tmp_path / "b.zip").returncode == 0
    assert problems(xlalog.analyze(tmp_path / "b.zip")) == problems(
        xlalog.analyze(JAX / "dump.tar.xz")
    )


def stacks(text):
    graph = hlo.parse(text)
    return {
        node.op: [(f.function, f.line) for f in node.frames] for node in graph.nodes
    }, graph.unparsed


def test_the_stack_tables_give_each_op_its_stack():
    text = next(iter(modules("jit_static").values()))
    found, unparsed = stacks(text)
    assert (found["tanh"], found["parameter"], unparsed) == (
        [("static", 3), ("<module>", 7)],
        [],
        (),
    )
    true_ids = text
    for number in range(1, 9):
        true_ids = true_ids.replace(
            f"parent_frame_id={number}}}", f"parent_frame_id={number - 1}}}"
        )
    assert stacks(true_ids) == (found, ())


def test_a_row_that_leads_nowhere_is_counted():
    text = next(iter(modules("jit_static").values()))
    found, unparsed = stacks(text.replace("2 {file_location_id=2", "2 {file_location_id=99"))
    assert (found["tanh"], len(unparsed)) == ([], 1)


def deep_module(depth, calling_line, width):
    """Two ops at lines 1 and 2, each under `depth` frames. No frame has the module's name."""
    lines = [*range(50, 48 + depth), calling_line, 1, 2]
    parents = [*range(depth), depth - 1]
    shape = f"f32[{width}]{{0}}"
    return "\n".join(
        [
            "HloModule jit_wrapped\n",
            'FileNames\n1 "/home/dev/project/train.py"\n',
            'FunctionNames\n1 "layer"\n',
            "FileLocations",
            *(
                f"{at} {{file_name_id=1 function_name_id=1 line={line} end_line={line} "
                "column=4 end_column=9}"
                for at, line in enumerate(lines, 1)
            ),
            "\nStackFrames",
            *(
                f"{at} {{file_location_id={at} parent_frame_id={parent + 1}}}"
                for at, parent in enumerate(parents, 1)
            ),
            f"\n\nENTRY %main.1 (x.1: f32[{width}]) -> f32[{width}] {{",
            f"  %x.1 = {shape} parameter(0)",
            f"  %tanh.1 = {shape} tanh(%x.1), metadata={{stack_frame_id={depth}}}",
            f"  ROOT %sine.1 = {shape} sine(%tanh.1), metadata={{stack_frame_id={depth + 1}}}",
            "}\n",
        ]
    )


@pytest.mark.parametrize(("depth", "kinds"), [(9, []), (10, ["recompile"])])
def test_only_a_stack_that_jax_did_not_cut_tells_callers_apart(tmp_path, depth, kinds):
    for at, name in enumerate(modules("jit_model")):
        module = deep_module(depth, calling_line=100 + at, width=at + 2)
        (tmp_path / name.replace("jit_model", "jit_wrapped")).write_text(module)
    report = xlalog.analyze(tmp_path)
    assert ([finding.kind for finding in report.problems], codes(report)) == (kinds, set())
