"""Find the line that makes a PyTorch/XLA job recompile, stall or crash."""
