"""Records one block of code in a process that is already using torch_xla.

The runtime's debug files can only be switched on as it loads, and never off. So this reads its
counters between the block's lines instead, and asks for each graph just before it runs.
"""
