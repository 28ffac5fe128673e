"""Reconciles what was read from all the files into one Run."""
