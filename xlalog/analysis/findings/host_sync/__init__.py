"""Lines that read a tensor's value in the middle of a step."""
