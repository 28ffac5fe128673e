"""Prints each signal that it gets, and leaves at SIGTERM."""

import signal

awaited = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
received = None
while received != signal.SIGTERM:
    received = signal.sigwait(awaited)
    print(signal.Signals(received).name, flush=True)
