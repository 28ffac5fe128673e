"""Opens graphs, and tells what is in one: its weights and its collectives."""
