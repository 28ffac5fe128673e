"""Runs each script in a fork of one process, so that torch and the libraries are imported once.

Beside NAME.py it leaves NAME.log (what it printed), NAME.json (its pid and exit status) and
NAME.pt (its variable `result`, on the CPU).
"""

import ast
import atexit
import contextlib
import gc
import json
import os
import runpy
import sys
from pathlib import Path

import torch
import torch._dynamo
import torch_xla  # noqa: F401
from torch.utils._pytree import tree_map_only


def import_what_it_needs(script):
    for node in ast.parse(script.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            with contextlib.suppress(ImportError):
                exec(ast.unparse(node), {})


def run(script):
    log = os.open(script.with_suffix(".log"), os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = [str(script)]
    status = 0
    try:
        result = runpy.run_path(str(script), run_name="__main__").get("result")
        result = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), result)
        torch.save(result, script.with_suffix(".pt"))
    except Exception as error:
        trace, status = error.__traceback__, 1
        while trace.tb_next and trace.tb_frame.f_code.co_filename != str(script):
            trace = trace.tb_next
        sys.last_value, sys.last_traceback = error.with_traceback(trace), trace
        sys.excepthook(type(error), error, trace)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


scripts = [Path(name) for name in sys.argv[1:]]
for script in scripts:
    import_what_it_needs(script)
gc.freeze()
for script in scripts:
    if not (pid := os.fork()):
        run(script)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    script.with_suffix(".json").write_text(json.dumps({"pid": pid, "status": status}))
