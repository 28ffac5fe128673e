"""One reader for each kind of record that torch_xla writes."""
