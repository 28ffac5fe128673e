"""Mounts that only one process and its children see. Most systems let any user make them."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1


@cache
def are_allowed() -> bool:
    """Not before Linux 5.12, nor by default in Docker or for a plain user of Ubuntu 24.04."""

    def attempt() -> None:
        make_private()
        bind(Path("/dev"), Path("/dev"), is_writable=False)

    try:
        return subprocess.run([sys.executable, "-ISc", ""], preexec_fn=attempt).returncode == 0
    except subprocess.SubprocessError:
        return False


def make_private() -> None:
    """Call this between fork and exec, and before `bind`."""
    user, group = os.geteuid(), os.getegid()
    if _LIBC.unshare(_CLONE_NEWNS):  # That is for root. Others first need a namespace of users.
        _check(_LIBC.unshare(_CLONE_NEWNS | _CLONE_NEWUSER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _check(_LIBC.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))


def bind(source: Path, target: Path, is_writable: bool) -> None:
    """Show `source`, and whatever is mounted inside it, at `target`."""
    flags = ctypes.c_ulong(_MS_BIND | _MS_REC)
    _check(_LIBC.mount(bytes(source), bytes(target), None, flags, None))
    to_set, to_clear = (0, _MOUNT_ATTR_RDONLY) if is_writable else (_MOUNT_ATTR_RDONLY, 0)
    change = (ctypes.c_uint64 * 4)(to_set, to_clear, 0, 0)
    depth, size = 0 if is_writable else _AT_RECURSIVE, ctypes.c_size_t(ctypes.sizeof(change))
    _check(_LIBC.syscall(_SYS_MOUNT_SETATTR, _AT_FDCWD, bytes(target), depth, change, size))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
