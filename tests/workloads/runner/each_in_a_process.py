"""Runs each script in a forked process, so that torch is imported once, and prints its pid."""

import multiprocessing
import runpy
import sys

import torch._dynamo  # noqa: F401  Optimizers import it, which takes seconds.
import torch_xla  # noqa: F401

for script in sys.argv[1:]:
    process = multiprocessing.get_context("fork").Process(
        target=runpy.run_path, args=(script, None, "__main__")
    )
    process.start()
    process.join()
    print("ran", script, process.pid, process.exitcode, flush=True)
