"""Replays a failing graph in a child process, and cuts it down while its error stays the same."""
