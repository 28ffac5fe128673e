"""Starts a child and a worker in its own session, as torchrun does; prints all pids and waits."""

import os
import subprocess
import sys
import time

sleeper = [sys.executable, "-c", "import time; print(flush=True); time.sleep(600)"]
children = [
    subprocess.Popen(sleeper, stdout=subprocess.PIPE, start_new_session=apart)
    for apart in (False, True)
]
for child in children:
    child.stdout.readline()
print(os.getpid(), *(child.pid for child in children), flush=True)
time.sleep(600)
