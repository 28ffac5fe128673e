"""How the job's processes find the capture folder, and tell the supervising process things."""

import os

FOLDER_VARIABLE = "XLALOG_FOLDER"
LOADED_MARK = ".probe-loaded"
STEPS_MARK = ".steps-reached"


def leave_mark(folder: str, name: str, renew: bool = False) -> None:
    """Tell the supervising process something, by an empty file. `renew` updates its time."""
    path = os.path.join(folder, name)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
        if renew:
            os.utime(path)
    except OSError:
        return
