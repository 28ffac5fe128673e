"""Graphs that are compiled again and again."""
