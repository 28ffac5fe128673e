"""A job sees the same world with and without capture."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios

import pytest
from capture_support import PATIENCE, XLALOG, Capture, capture, environment, heed_signals, run

ARGUMENTS = ["-o", "x", "--help", "--", "--steps", "two words", ""]


def take_terminal():
    heed_signals()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """A command whose controlling terminal we type into."""

    def __init__(self, command, cwd):
        self._keyboard, screen = os.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
        self.shown = b""
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment(),
            stdin=screen,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        os.close(screen)

    def type(self, keys):
        os.write(self._keyboard, keys)

    def read_until(self, text):
        while text not in self.shown:
            self.shown += os.read(self._keyboard, 4096)

    def close(self):
        with contextlib.suppress(OSError):
            self.read_until(b"\0")
        os.close(self._keyboard)
        return self.process.wait(PATIENCE)


@pytest.mark.parametrize(
    ("plain", "captured"),
    [
        (["show.py"], ["--python", sys.executable, "show.py"]),
        (["-m", "show"], ["--python", sys.executable, "-m", "show"]),
        (["show.py"], ["--", sys.executable, "show.py"]),
    ],
)
def test_the_job_is_started_in_the_same_way(project, plain, captured):
    without = run([sys.executable, *plain, *ARGUMENTS], project, stdin="typed\n")
    result = capture([*captured, *ARGUMENTS], project, stdin="typed\n")
    assert json.loads(without.stdout)["argv"][1:] == ARGUMENTS
    assert (result.status, result.stdout) == (7, without.stdout)
    assert result.stderr.startswith(without.stderr)
    logged = (result.folder / "console.log").read_text().splitlines()
    assert sorted(logged) == sorted((without.stdout + without.stderr).splitlines())


@pytest.mark.parametrize("body", ["print('mine ran')", "raise RuntimeError('mine ran')"])
def test_the_users_sitecustomize_still_runs(project, body):
    (project / "site").mkdir()
    (project / "site/sitecustomize.py").write_text(body)
    job = [sys.executable, "show.py"]
    shell = ["sh", "-c", 'PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$PWD/site" exec "$@"', "sh", *job]
    without, result = run(shell, project), capture(["--", *shell], project)
    assert "mine ran" in without.stdout + without.stderr
    assert result.stdout == without.stdout
    assert result.stderr.startswith(without.stderr)


def test_a_terminal_stays_a_terminal(project):
    screens = []
    for prefix in ([], [*XLALOG, "capture", "--"]):
        terminal = Terminal([*prefix, sys.executable, "show.py"], project)
        terminal.type(b"typed\n")
        assert terminal.close() == 7
        screens.append(terminal.shown)
    view = json.loads(screens[0].splitlines()[1])
    assert (view["terminals"], view["size"], view["stdin"]) == ([True] * 3, [97, 31], "typed\n")
    assert screens[1].startswith(screens[0])


def test_ctrl_c_at_a_terminal_arrives_once(project):
    terminal = Terminal([*XLALOG, "capture", "count_signals.py"], project)
    terminal.read_until(b"\n")
    terminal.type(b"\x03")
    terminal.read_until(b"SIGINT")
    # A forwarded copy of the Ctrl-C would arrive before this does.
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.close() == 0
    assert terminal.shown.count(b"SIGINT") == 1


def test_ctrl_c_at_a_terminal_ends_the_job_and_is_recorded(project):
    terminal = Terminal([*XLALOG, "capture", "-o", "out", "family.py"], project)
    terminal.read_until(b"\n")
    terminal.type(b"\x03")
    assert terminal.close() == -signal.SIGINT
    assert Capture(project / "out").ending == ("signal", None, "SIGINT")


def test_merged_streams_keep_their_order_and_bytes(project):
    code = "import os\nfor n in range(3000): os.write(1 + n % 2, b'%d\\xff\\r\\n' % n)"
    done = subprocess.run(
        [*XLALOG, "capture", "-o", "out", "--", sys.executable, "-c", code],
        cwd=project,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    written = b"".join(b"%d\xff\r\n" % n for n in range(3000))
    assert done.stdout.startswith(written)
    assert (project / "out/console.log").read_bytes() == written


def test_a_closed_pipe_reaches_the_job(project):
    done = run(["sh", "-c", '"$@" capture -o out -- yes | head -1', "sh", *XLALOG], project)
    assert done.stdout == "y\n"
    assert Capture(project / "out").ending == ("signal", None, "SIGPIPE")


def test_ignored_signals_and_extra_descriptors_are_inherited(project):
    shell = ["sh", "-c", 'trap "" HUP; exec "$@" 9</dev/null', "sh"]
    job = [sys.executable, "show.py"]
    without = json.loads(run([*shell, *job], project).stdout)
    assert signal.SIGHUP in without["ignored"]
    assert "9" in without["descriptors"]
    assert json.loads(run([*shell, *XLALOG, "capture", "--", *job], project).stdout) == without


def test_a_closed_stdin_or_stdout_does_not_stop_the_capture(project):
    job = [*XLALOG, "capture", "-o", "out", "--", "echo", "hello"]
    done = run(["sh", "-c", 'exec "$@" <&- >&-', "sh", *job], project)
    assert done.returncode == 0, done.stderr
    assert (project / "out/console.log").read_text() == "hello\n"
