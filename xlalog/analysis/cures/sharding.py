"""Cures for the shardings of an SPMD job."""

from xlalog.analysis.cures import Advice

CURES = {
    "shard-the-batch": Advice(
        "Split each batch between the devices: xs.mark_sharding(batch, mesh, (AXIS, None)), with "
        "your mesh's name for the axis and a None for each further dimension. With MpDeviceLoader, "
        "give it input_sharding.",
        tried=True,
    ),
    "shard-the-weights": Advice(
        "To save memory too, mark each large weight in the same way before the first step.",
        tried=True,
    ),
    "shard-this-weight": Advice(
        "Shard it as the other weights are, before the first step: "
        "xs.mark_sharding(weight, mesh, {spec}), with your mesh's name for the axis.",
        tried=True,
    ),
    "shard-this-input": Advice(
        "Shard it as the rest of the batch is: xs.mark_sharding(tensor, mesh, {spec}), with your "
        "mesh's name for the axis. With MpDeviceLoader, give input_sharding a spec for each key.",
        tried=True,
    ),
    "mark-as-it-arrives": Advice(
        "Mark it as it arrives, {spec} with your mesh's name for the axis, or remove this "
        "mark_sharding. Keep it only if you mean to change the split here.",
        tried=True,
    ),
    "mark-both-alike": Advice(
        "Give both operands the same partition spec where you mark them.", tried=True
    ),
    "separate-pieces": Advice(
        "Make the pieces separately, as with one Linear each for q, k and v, or shard the tensor "
        "along another dimension."
    ),
}
