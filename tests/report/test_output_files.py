"""A report file is written whole or not at all."""

import errno
import os
import stat
import subprocess
import sys

import pytest

from xlalog.model.errors import OutputError
from xlalog.report.output import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write(path, data=b"new"):
    with replacing(path) as file:
        file.write(data)


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), OutputError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_write_changes_nothing(tmp_path, existing, failure, raised):
    target = tmp_path / "report.html"
    if existing:
        target.write_bytes(b"old")
    with pytest.raises(raised), replacing(target) as file:
        file.write(b"half")
        file.flush()
        raise failure
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ([b"old"] if existing else [])


@pytest.mark.parametrize("name", ["missing/report.html", "missing/", "."])
def test_an_error_names_the_path_and_keeps_the_cause(tmp_path, name):
    with pytest.raises(OutputError) as caught:
        write(f"{tmp_path}/{name}")
    assert f"{tmp_path}/{name}: {caught.value.__cause__.strerror}" in str(caught.value)
    assert not list(tmp_path.iterdir())


@posix
def test_permissions_are_ordinary_or_kept(tmp_path):
    ordinary, target = tmp_path / "ordinary", tmp_path / ("x" * 250)
    ordinary.touch()
    write(target)
    assert target.stat().st_mode == ordinary.stat().st_mode
    target.chmod(0o640)
    write(target, b"newer")
    assert (stat.S_IMODE(target.stat().st_mode), target.read_bytes()) == (0o640, b"newer")


@posix
def test_a_link_stays_a_link(tmp_path):
    link = tmp_path / "latest"
    link.symlink_to("report")
    for data in (b"first", b"second"):
        write(link, data)
        assert link.is_symlink()
        assert (tmp_path / "report").read_bytes() == data


@posix
def test_a_pipe_is_written_to_directly(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert os.read(reader, 10) == b"new"
    os.close(reader)
    assert pipe.is_fifo()


@posix
def test_standard_output_keeps_what_the_shell_already_wrote(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"old ")
    program = (
        "from xlalog.report.output import replacing\n"
        "with replacing('/dev/stdout') as file: file.write(b'new')"
    )
    with log.open("ab") as stdout:
        subprocess.run([sys.executable, "-c", program], stdout=stdout, check=True)
    assert log.read_bytes() == b"old new"
