"""Graph diff: `align` pairs the nodes, `changes` finds where the differences start."""
