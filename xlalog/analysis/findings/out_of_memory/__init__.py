"""Crashes for lack of device memory."""
