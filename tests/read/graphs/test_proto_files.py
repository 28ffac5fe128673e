"""HLO protos, built here field by field."""

import base64
import json

import pytest

from xlalog.model.census import census_of
from xlalog.model.errors import LimitError
from xlalog.model.graph import LARGE_CONSTANT, Buffer, Frame
from xlalog.read.files.kinds import is_proto
from xlalog.read.graphs import proto
from xlalog.read.graphs.proto_redaction import rewritten
from xlalog.report.redact import Redactor
from xlalog.store.hlo_schema import decode, message_class

F32, TUPLE = 11, 13
ALLOCATE, FREE, SHARE = 0, 1, 2


def array(*dims):
    return {"type": F32, "dims": dims}


def op(id, opcode, *operands, shape=array(4), line=0, **fields):  # noqa: B008
    metadata = {"file": b"/home/ada/train.py", "line": line, "op_name": b"op"} if line else {}
    head = {"id": id, "name": f"{opcode}.{id}".encode(), "opcode": opcode.encode()}
    return {**head, "operands": operands, "shape": shape, "metadata": metadata, **fields}


def module(*computations, name="SyncTensorsGraph.9", assignment=None, **fields):
    """Computations get the ids 101, 102 and so on. The last is the entry."""
    bodies = [
        {"id": 101 + at, "instructions": items, "root_id": items[-1]["id"]}
        for at, items in enumerate(computations)
    ]
    names = {"name": name.encode(), "entry_name": name.encode()}
    whole = {**names, "computations": bodies, "entry_id": bodies[-1]["id"], **fields}
    return message_class()(module=whole, assignment=assignment).SerializeToString()


STEP = [
    op(1, "parameter", parameter=1, line=3),
    op(2, "parameter", line=4),
    op(3, "add", 1, 2, line=5),
    op(4, "add", 3, 2, line=5),
    op(5, "tuple", 4, shape={"type": TUPLE, "members": [array(4)]}),
]


@pytest.mark.parametrize("length", [1, 127, 128, 20_000])
def test_a_name_of_any_length(length):
    assert is_proto(module(STEP, name="x" * length))


@pytest.mark.parametrize("head", [b"", b"\n", b"\n\n\nloss 0.5\n", b"\n\xff\xff\xff\xff\xff\n"])
def test_text_is_no_proto(head):
    assert not is_proto(head)


def test_names_and_inputs():
    graph = proto.parse(module(STEP, donors={"entries": [{"parameter": 1}]}))
    assert graph.names[2] == "add.3"
    assert (graph.inputs, graph.updated) == ((1, 0), {0})
    assert graph.nodes[2].attributes == ()


def test_wrapped_parameters_read_as_plain_ones():
    wrapper = [
        op(11, "parameter", shape={"type": TUPLE, "members": [array(4)] * 2}),
        op(12, "get-tuple-element", 11),
        op(13, "get-tuple-element", 11, tuple_index=1),
        op(14, "call", 12, 13, calls=[101]),
    ]
    wrapped = module(STEP, wrapper, donors={"entries": [{"member": [1]}]})
    assert proto.parse(wrapped) == proto.parse(module(STEP, donors={"entries": [{"parameter": 1}]}))
    assert (proto.describe(wrapped), proto.describe(module(STEP))) == (
        (5, None, 1, None),
        (5, 2, 1, None),
    )


def test_the_census_is_that_of_the_nodes():
    counted = proto.census(module(STEP))
    assert list(counted.items()) == list(census_of(proto.parse(module(STEP)).nodes).items())
    assert max(counted.values()) == 2


@pytest.mark.parametrize(
    ("sharding", "text"),
    [
        ({}, "{replicated}"),
        ({"type": 4}, "{manual}"),
        ({"type": 3, "tiles": [4], "devices": range(4)}, "{devices=[4]0,1,2,3}"),
        (
            {"type": 3, "tiles": [2, 2], "grid": [2, 2], "grid_order": [1, 0], "last_is_copies": 1},
            "{devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
        ),
    ],
)
def test_shardings_and_targets_are_spelled_as_in_hlo_text(sharding, text):
    (node,) = proto.parse(
        module([op(1, "custom-call", target=b"Sharding", sharding=sharding)])
    ).nodes
    assert node.attributes == (("custom_call_target", '"Sharding"'), ("sharding", text))


def constant(count, first=1.25):
    literal = {"shape": array(count), "f32s": [first] + [7.5] * (count - 1)}
    return module([op(1, "constant", shape=array(count), literal=literal)])


def values_in(data):
    return list(decode(data)[1].instructions[0].literal.f32s)


def test_a_large_constant_is_left_out_but_still_told_apart():
    count = LARGE_CONSTANT + 1
    one, other = (rewritten(constant(count, x), str, lambda _: True) for x in (1.25, 2.5))
    assert values_in(one) == values_in(other) == [0] * count
    assert proto.parse(one) == proto.parse(constant(count)) != proto.parse(other)
    assert "7.5" not in proto.parse(one).to_text()
    assert rewritten(one, str, lambda _: True) == one


def test_small_constants_stay_and_so_do_large_ones_unless_asked():
    assert values_in(rewritten(constant(LARGE_CONSTANT), str, lambda _: True))[0] == 1.25
    assert values_in(rewritten(constant(LARGE_CONSTANT + 1), str))[0] == 1.25


def test_every_text_is_rewritten_and_the_graph_stays_the_same():
    home = b"/home/ada/\xff"
    kernel = op(1, "custom-call", backend_config=home, notes={"entries": [{"value": home}]})
    marked = op(2, "parameter", sharding={"metadata": [{"file": home}]})
    data = module([marked, kernel], name="Net(/home/ada)", index={"files": [home]})
    shared = rewritten(data, lambda text: text.replace("/home/ada", "~"))
    assert b"ada" not in shared
    assert b"~/\xff" in shared
    configs = {proto.parse(one).nodes[1].attribute("backend_config") for one in (data, shared)}
    assert len(configs) == 1


def test_the_home_in_a_pallas_kernel_is_redacted():
    body = base64.b64encode(b"ML\xefR\x01\x0ffunc\0/home/otter/app/kernel.py\0main\0\x08")
    config = b'{"custom_call_config": {"body": "%s"}}' % body
    data = module([op(1, "custom-call", target=b"tpu_custom_call", backend_config=config)])
    shared = decode(rewritten(data, Redactor().text))[1].instructions[0].backend_config
    code = base64.b64decode(json.loads(shared)["custom_call_config"]["body"])
    assert b"otter" not in code
    assert code.endswith(b"/app/kernel.py\0main\0\x08")


def optimised(events):
    """An input, a fusion of two ops, a dot and an output. Each buffer's value is its op's id."""
    fused = [op(11, "parameter"), op(12, "exponential", 11, line=7), op(13, "negate", 12)]
    entry = [
        op(1, "parameter", line=3),
        op(3, "dot", 2, 2, line=9),
        op(2, "fusion", 1, calls=[101], line=8),
        op(4, "copy", 3),
    ]
    sizes = {1: 16, 2: 100, 3: 50, 4: 8}
    assignment = {
        "values": [{"id": id, "size": n, "defined_at": {"id": id}} for id, n in sizes.items()],
        "allocations": [
            {"size": 16, "is_input": True, "held": [{"value": 1}]},
            {"size": 160, "held": [{"value": 2}, {"value": 3}]},
            {"size": 8, "is_output": True, "held": [{"value": 4}]},
            {"size": 999, "is_constant": True},
            {"size": 999, "space": 1},
        ],
        "traces": [{"events": [{"kind": k, "value": v, "shares_with": 2} for k, v in events]}],
    }
    schedule = {"entries": [{"computation": 102, "order": {"ids": [1, 2, 3, 4]}}]}
    return proto.parse(module(fused, entry, assignment=assignment, schedule=schedule))


def test_an_optimised_module_is_flat_and_in_running_order():
    graph = optimised([(ALLOCATE, 2), (ALLOCATE, 3), (FREE, 2), (FREE, 3)])
    lines = [(node.op, node.location and node.location.line) for node in graph.nodes]
    assert lines == [
        ("parameter", 3),
        ("exponential", 7),
        ("negate", 8),
        ("dot", 9),
        ("copy", None),
    ]
    assert graph.nodes[3].location == Frame("", "/home/ada/train.py", 9)
    assert graph.assignment.bytes == 184
    assert set(graph.assignment.buffers) == {
        Buffer(2, 100, 0, 2),
        Buffer(3, 50, 1, 3),
        Buffer(0, 16, 0, 5, is_input=True),
        Buffer(4, 8, 0, 5, is_output=True),
    }


def test_a_shared_block_is_held_in_turn():
    graph = optimised([(ALLOCATE, 2), (SHARE, 3), (FREE, 2), (FREE, 3)])
    assert graph.assignment.buffers[:2] == (Buffer(2, 100, 0, 1), Buffer(3, 50, 1, 3))


def test_a_fusion_that_calls_itself_ends():
    assert len(proto.parse(module([op(1, "fusion", calls=[101])])).nodes) == 1


def test_calls_that_nest_too_deep_are_refused():
    chain = [[op(at + 1, "fusion", calls=[100 + at])] for at in range(200)]
    with pytest.raises(LimitError, match="nest deeper"):
        proto.parse(module(*chain))


@pytest.mark.parametrize(
    ("literal", "text"),
    [({"bf16s": b"\xc0\x3f\x20\xc1"}, "{1.5, -10}"), ({"f16s": b"\x00\x3e"}, "1.5")],
)
def test_constants_of_16_bits(literal, text):
    (node,) = proto.parse(module([op(1, "constant", literal={"shape": array(2), **literal})])).nodes
    assert node.attribute("value") == text


def test_each_wrapped_input_of_an_optimised_module_is_an_input():
    both = {"type": TUPLE, "members": [array(4), array(8)]}
    items = [
        op(1, "parameter", shape=both, sharding={"type": 2, "members": [{}, {"type": 4}]}),
        op(2, "get-tuple-element", 1, tuple_index=1),
        op(3, "negate", 2),
    ]
    order = {"entries": [{"computation": 101, "order": {"ids": [1, 2, 3]}}]}
    graph = proto.parse(module(items, schedule=order))
    inputs = [graph.nodes[id] for id in graph.inputs]
    assert [(one.shape.dims, one.attribute("sharding")) for one in inputs] == [
        ((4,), "{replicated}"),
        ((8,), "{manual}"),
    ]
    assert [operand.node for operand in graph.roots[0].operands] == [inputs[1].id]
