"""Device tensors that pile up step after step."""
