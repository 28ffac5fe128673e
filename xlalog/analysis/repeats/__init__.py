"""What is compiled again and again: lazy graphs, guards, JAX modules and bare counts."""
