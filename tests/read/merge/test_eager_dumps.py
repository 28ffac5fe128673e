"""A dump with no metrics beside it shows eager mode by its many tiny graphs."""

import pytest
from support import analyze_text, ir, section, step_graph, user


def dump(ops=8, lines=4, nodes=8, syncs=2):
    chain = [("f32[4]{0}", f"aten::tanh(%{at})", 11) for at in range(nodes - 1)]
    graph = ir(("f32[4]{0}", "xla::device_data()", 10), *chain)
    single_ops = "".join(section(graph, user(30 + at % lines), salt=str(at)) for at in range(ops))
    return single_ops + "".join(section(step_graph(rows)) for rows in range(1, syncs + 1))


@pytest.mark.parametrize(
    ("changed", "is_eager"),
    [
        ({}, True),
        ({"ops": 7, "syncs": 0}, False),
        ({"lines": 3}, False),
        ({"nodes": 9}, False),
        ({"ops": 11, "syncs": 3}, False),
    ],
)
def test_each_limit_from_both_sides(tmp_path, changed, is_eager):
    report = analyze_text(tmp_path, dump(**changed), "dump.txt")
    assert any(site.cause == "eager op" for site in report.sites) == is_eager
