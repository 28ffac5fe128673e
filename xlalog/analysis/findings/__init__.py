"""One module per kind of finding, each with `find(context)`. `analysis.build` lists them."""
