"""Prints how it was started, as JSON, and exits with 7."""

import json
import os
import signal
import sys

view = {
    "argv": sys.argv,
    "name": __name__,
    "file": __file__,
    "spec": __spec__ and __spec__.name,
    "cwd": os.getcwd(),
    "path": sys.path,
    "executable": sys.executable,
    "terminals": [os.isatty(descriptor) for descriptor in range(3)],
    "size": os.isatty(1) and list(os.get_terminal_size(1)),
    "stdin": sys.stdin.readline(),
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "__file__", None),
    "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "ignored": [n for n in range(1, 32) if signal.getsignal(n) == signal.SIG_IGN],
    "descriptors": sorted(os.listdir("/proc/self/fd")),
}
print(json.dumps(view), flush=True)
print("to stderr", file=sys.stderr)
sys.exit(7)
