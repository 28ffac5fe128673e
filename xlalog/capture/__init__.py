"""Runs a job with the runtime's debug output on, and keeps that output in a capture folder."""
