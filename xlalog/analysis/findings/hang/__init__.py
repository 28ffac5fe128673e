"""A job that stopped making progress."""
