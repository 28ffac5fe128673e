"""Mistakes in the shardings of an SPMD job."""
