"""Cuts text into records and lines, undoes what happened to it, and hands it to the readers."""
