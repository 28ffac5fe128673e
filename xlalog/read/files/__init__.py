"""Finds the inputs and turns each into chunks of UTF-8 text."""
