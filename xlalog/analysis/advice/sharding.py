"""What to do about a sharding."""

REPLICATED_WEIGHT = (
    "Shard it as the other weights are, before the first step: "
    "xs.mark_sharding({name}, mesh, {spec}), with your mesh's name for the axis."
)
REPLICATED_INPUT = (
    "Shard it as the rest of the batch is: xs.mark_sharding(tensor, mesh, {spec}), with your "
    "mesh's name for the axis. With MpDeviceLoader, give input_sharding a spec for each key."
)
WRONG_MARK = (
    "Mark it as it arrives, {spec} with your mesh's name for the axis, or remove this "
    "mark_sharding. Keep it only if you mean to change the split here."
)
MISMATCH = "Give both operands the same partition spec where you mark them."
CUT_ACROSS = (
    "Make the pieces separately, as with one Linear each for q, k and v, or shard the tensor along "
    "another dimension."
)
