"""One module per form that a graph is printed in. `forms` lists them."""
