import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lark import Lark
from support import FIXTURES, RUNS, files_of

import xlalog
from xlalog.model.errors import LimitError, ParseError
from xlalog.model.graph import Frame, Graph, Node, Operand, Shape
from xlalog.read.graphs import dot, forms, hlo, stablehlo, text
from xlalog.read.graphs.grammar import grammar_path
from xlalog.read.torch_xla import syntax

BODY = re.compile(rb"## BEGIN_GRAPH\n(.*?)(?:Graph Hash|## END)", re.DOTALL)


def bodies(name):
    return [body for data in files_of(name).values() for body in BODY.findall(data)]


@pytest.mark.parametrize(
    "grammar", [text.GRAMMAR, hlo.GRAMMAR, dot.GRAMMAR, stablehlo.GRAMMAR, syntax.GRAMMAR]
)
def test_grammar_has_no_shift_reduce_conflict(grammar, caplog):
    caplog.set_level("DEBUG", logger="lark")
    Lark.open(grammar_path(grammar.name), parser="lalr", start=list(grammar.starts), debug=True)
    assert "Shift/Reduce" not in caplog.text


@pytest.mark.parametrize("name", RUNS)
def test_every_line_parses_and_the_quick_count_is_right(name):
    for body in bodies(name):
        form = forms.text_form(forms.form_of(body))
        graph = form.parse(body.decode())
        assert graph.unparsed == ()
        assert len(graph.nodes) == form.count_nodes(body)


@pytest.mark.parametrize("name", ["slice-index-2.1", "detection-loss-2.9", "healthy-2.2"])
def test_pieces_agree_with_lark_on_whole_graphs(name):
    for body in set(bodies(name)):
        assert text.parse(body.decode()).nodes == tuple(text.GRAMMAR.parse("graph", body.decode()))


@pytest.mark.parametrize("name", ["spmd-2.9-hlo", "batch-shape-2.4-hlo"])
def test_pieces_agree_with_lark_on_whole_instructions(name):
    lines = [line.strip() for line in bodies(name)[0].decode().split("\n") if line.startswith("  ")]
    assert len(lines) > 40
    for line in lines:
        assert hlo.parse_instruction(line) == hlo.GRAMMAR.parse("instruction", line)


def test_a_node_has_all_its_parts():
    (node,) = xlalog.parse_ir(
        "%7 = (f32[<=3,?]{1,0:T(8,128)(2,1)S(1)}, /*index=1*/s64[]) aten::max(%0, %3.1), "
        "num_outputs=2, scope=a.1/b (c).2, location=<lambda>@my train (1).py:23, "
        "xla_shape=f32[], dims=(1, 0), pad=((0, 1), (2, 3)), ROOT=2"
    ).nodes
    first = Shape("f32", (3, None), "1,0:T(8,128)(2,1)S(1)", (0,))
    assert node == Node(
        7,
        "aten::max",
        Shape("tuple", members=(first, Shape("s64"))),
        (Operand(0), Operand(3, 1)),
        (("num_outputs", "2"), ("dims", "(1, 0)"), ("pad", "((0, 1), (2, 3))")),
        "a.1/b (c).2",
        (Frame("<lambda>", "my train (1).py", 23),),
        2,
    )


def test_the_placeholder_is_no_location():
    graph = xlalog.parse_ir(
        "%1 = f32[] xla::device_data(), location=@No Python Frames:-1, device=CPU:0"
    )
    assert (graph.nodes[0].location, graph.nodes[0].attributes) == (None, (("device", "CPU:0"),))


def test_dot_gives_the_same_nodes_as_text():
    from_dot, from_text = (
        xlalog.parse_ir(bodies(name)[0].decode())
        for name in ("batch-shape-2.9-dot", "batch-shape-2.9")
    )
    assert from_dot.nodes == from_text.nodes


def test_stablehlo_follows_the_chain_to_the_whole_stack():
    graph = xlalog.parse_ir(bodies("pad-width-2.9-stablehlo")[0].decode())
    pad = next(node for node in graph.nodes if node.op == "pad")
    assert [(frame.function, frame.line) for frame in pad.frames] == [
        ("pad", 5294),
        ("widen", 7),
        ("main", 17),
        ("<module>", 21),
    ]
    assert [str(node.shape) for node in graph.roots] == ["f32[4,8]", "f32[]"]


def test_stablehlo_with_standard_locations_and_regions():
    graph = xlalog.parse_ir(
        '#loc1 = loc("/w/t.py":4:0)\n#loc2 = loc("f"(#loc1))\nmodule @m {\n'
        "  func.func @main(%arg0: tensor<?x2xi1> loc(#loc2)) -> tensor<2xui8> {\n"
        '    %0:2 = "stablehlo.sort"(%arg0) <{dimension = 1 : i64}> ({\n'
        "    ^bb0(%a: tensor<f32>):\n      %9 = stablehlo.abs %a : tensor<f32>\n"
        "    }) : (tensor<?x2xi1>) -> (tensor<2xui8>, tensor<2xcomplex<f32>>) loc(unknown)\n"
        "    return %0#1 : tensor<2xui8>\n  }\n}\n"
    )
    assert [(node.op, str(node.shape)) for node in graph.nodes] == [
        ("parameter", "pred[?,2]"),
        ("sort", "(u8[2], c64[2])"),
    ]
    assert graph.nodes[0].frames == (Frame("f", "/w/t.py", 4),)


def test_hlo_keeps_constants_tiling_and_escaped_paths():
    graph = xlalog.parse_ir(
        "ENTRY %m {\n  %c.1 = f32[2,2]{1,0:T(2,128)} constant({ { 1, 2 }, { 3, -inf } })\n"
        '  ROOT %r.2 = f32[] reduce(%c.1), to_apply=%add.31, backend_config={"a":"), b={"}, '
        'metadata={op_name="x" source_file="/caf\\303\\251/t.py" source_line=6 stack_frame_id=3}\n}'
    )
    constant, reduce = graph.nodes
    assert constant.attributes == (("value", "{ { 1, 2 }, { 3, -inf } }"),)
    assert reduce.attributes == (("to_apply", "add"), ("backend_config", '{"a":"), b={"}'))
    assert (reduce.frames, reduce.operands, reduce.root) == (
        (Frame("", "/café/t.py", 6),),
        (Operand(0),),
        0,
    )


@pytest.mark.parametrize("path", sorted((FIXTURES / "forms").glob("*.txt")), ids=lambda p: p.stem)
def test_a_graph_with_regions_scopes_and_tuples_parses_in_every_form(path):
    graph = xlalog.parse_ir(path.read_text())
    assert len(graph.nodes) >= 80
    assert any(node.location and node.location.place == "train.py:11" for node in graph.nodes)


def test_a_bad_line_is_named():
    with pytest.raises(ParseError, match=r"line 3 does not parse: '%1 = f32\[2 aten"):
        xlalog.parse_ir("IR {\n  %0 = f32[] prim::Constant()\n  %1 = f32[2 aten::neg(%0)\n}")


@pytest.mark.parametrize("line", ["%0 = {}f32[]{} a::b()", "%0 = f32[] a::b(), k={}1{}"])
def test_nesting_past_the_limit_is_refused(line):
    assert xlalog.parse_ir(line.format("(" * 20, ")" * 20)).nodes
    with pytest.raises(LimitError, match="nest deeper"):
        xlalog.parse_ir(line.format("(" * 1500, ")" * 1500))


WORDS = st.from_regex(r"[a-z_][a-z0-9_]{0,8}", fullmatch=True)
ARRAYS = st.builds(
    lambda dtype, dims, layout: Shape(
        dtype,
        tuple(size for size, _ in dims),
        layout,
        tuple(axis for axis, (size, bound) in enumerate(dims) if bound and size is not None),
    ),
    st.sampled_from(["f32", "bf16", "pred", "s64", "token"]),
    st.lists(st.tuples(st.none() | st.integers(0, 10**6), st.booleans()), max_size=4),
    st.none() | st.sampled_from(["", "1,0", "2,1,0:T(8,128)(2,1)S(1)"]),
)
SHAPES = st.recursive(
    ARRAYS,
    lambda inner: st.lists(inner, max_size=3).map(lambda m: Shape("tuple", members=tuple(m))),
    max_leaves=5,
)
VALUES = st.recursive(
    st.from_regex(r"[A-Za-z0-9:.\-]{1,6}", fullmatch=True),
    lambda inner: st.builds(
        lambda marks, items: marks[0] + ", ".join(items) + marks[1],
        st.sampled_from(["()", "[]", "{}"]),
        st.lists(inner | inner.map("k={}".format), max_size=3),
    ),
    max_leaves=5,
)
NAMES = st.from_regex(r"[\w<>(][\w <>().\-]{0,12}[\w>)]", fullmatch=True)
NODES = st.builds(
    Node,
    st.integers(0, 10**6),
    st.builds("{}::{}".format, WORDS, WORDS),
    SHAPES,
    st.lists(
        st.builds(Operand, st.integers(0, 999), st.none() | st.integers(0, 9)), max_size=3
    ).map(tuple),
    st.lists(st.tuples(WORDS.map("a_{}".format), VALUES), max_size=3).map(tuple),
    st.none() | NAMES,
    st.lists(st.builds(Frame, NAMES, NAMES, st.integers(0, 99999)), max_size=1).map(tuple),
    st.none() | st.integers(0, 99),
)


@given(st.lists(NODES, max_size=4))
def test_printing_and_reparsing_loses_nothing(nodes):
    printed = Graph(tuple(nodes)).to_text()
    assert list(xlalog.parse_ir(printed).nodes) == nodes
    assert text.GRAMMAR.parse("graph", printed) == nodes


@given(NODES, st.data())
def test_pieces_accept_exactly_what_lark_accepts(node, data):
    line = Graph((node,)).to_text().split("\n")[1].strip()
    at = data.draw(st.integers(1, len(line)))
    line = (line[:at] + data.draw(st.text(" ,()[]{}%=.:a1", max_size=3)) + line[at + 1 :]).strip()
    try:
        expected = (text.GRAMMAR.parse("node", line),)
    except ParseError:
        expected = ()
    assert text.parse(line).nodes == expected


def test_a_line_cut_inside_a_long_tuple_fails_without_backtracking():
    assert text.parse("  %1 = (" + "f32[2]{0}, " * 5000 + "f32[").unparsed == (1,)
