"""What can be told of one graph: its weights, its collectives and the lines of its nodes."""
