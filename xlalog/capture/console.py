"""Copies the job's stdout and stderr to ours and to console.log, without the job noticing."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import threading
from pathlib import Path

if sys.platform != "win32":
    import fcntl
    import termios

_CHUNK = 65536
_POLL = 0.1


class Console:
    """The job gets a pseudo-terminal where we have a terminal, and a pipe elsewhere."""

    def __init__(self, log: Path) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._closing = threading.Event()
        self._channels = [_Channel(1, self._log, self._closing)]
        # One destination gets one channel: two would reorder the job's lines.
        if not os.path.sameopenfile(1, 2):
            self._channels.append(_Channel(2, self._log, self._closing))
        self.stdout = self._channels[0].job_end
        self.stderr = self._channels[-1].job_end

    def start(self) -> None:
        """Call once the job has its ends."""
        for channel in self._channels:
            os.close(channel.job_end)
            channel.start()

    @property
    def lost_output(self) -> bool:
        """Whether some of the job's output could not be written to the log."""
        return any(channel.lost_output for channel in self._channels)

    def resize(self) -> None:
        for channel in self._channels:
            channel.resize()

    def close(self) -> None:
        """Pass on what is waiting, even if a process that the job left keeps its end open."""
        self._closing.set()
        for channel in self._channels:
            channel.join()
        os.close(self._log)


class _Channel(threading.Thread):
    def __init__(self, destination: int, log: int, closing: threading.Event) -> None:
        super().__init__(daemon=True)
        self._destination = destination
        self._log = log
        self._closing = closing
        self._unlogged = b""
        self.lost_output = False
        self._is_terminal = os.isatty(destination)
        self._our_end, self.job_end = os.openpty() if self._is_terminal else os.pipe()
        if self._is_terminal:
            # The real terminal turns \n into \r\n; doing it here too would double the \r.
            modes = termios.tcgetattr(self.job_end)
            modes[1] &= ~termios.OPOST
            termios.tcsetattr(self.job_end, termios.TCSANOW, modes)
            self.resize()

    def resize(self) -> None:
        if self._is_terminal:
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._our_end, termios.TIOCSWINSZ, size)

    def run(self) -> None:
        # Enough to empty a pipe, but finite: a process that the job left may never stop writing.
        reads_after_closing = 32
        while reads_after_closing:
            closing = self._closing.is_set()
            if select.select([self._our_end], [], [], _POLL)[0]:
                reads_after_closing -= closing
                if not self._relay():
                    break
            elif closing:
                break
        self._record(self._unlogged)
        self._is_terminal = False
        # If our reader has gone (`| head`), this passes the broken pipe on to the job.
        os.close(self._our_end)

    def _relay(self) -> bool:
        try:
            data = os.read(self._our_end, _CHUNK)
        except OSError:  # How a pseudo-terminal says that its last writer has gone.
            return False
        # Whole lines only, so that stdout cannot cut into a line of a traceback.
        pending = self._unlogged + data
        cut = len(pending) if len(pending) > _CHUNK else pending.rfind(b"\n") + 1
        self._record(pending[:cut])
        self._unlogged = pending[cut:]
        try:
            _write_all(self._destination, data)
        except BrokenPipeError:
            return False
        except OSError:  # A full disk or a closed terminal: the log may still be of use.
            pass
        return bool(data)

    def _record(self, data: bytes) -> None:
        try:
            _write_all(self._log, data)
        except OSError:  # A full disk must not stall the job.
            self.lost_output = True


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
