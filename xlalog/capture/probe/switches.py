"""The environment variables that make torch_xla write its debug output into one folder."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, MutableMapping
from typing import NamedTuple

from .marks import FOLDER_VARIABLE

FIRST_WITH_BLOCKS = (2, 4)
"""PT_XLA_DEBUG_LEVEL came in 2.4. Before that the only switch is PT_XLA_DEBUG, which makes
`backward()` raise on 2.2 and makes dynamo print to the job's stdout."""

REDIRECTED = ("XLA_SAVE_TENSORS_FILE", "PT_XLA_DEBUG_FILE", "XLA_FNTRACKER_FILE")

_BOOT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "boot")
_ADDED_FLAGS = "XLALOG_ADDED_FLAGS"
_DUMP_TO = re.compile(r"""(?:^|\s)--xla_dump_to=(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S+))""")
_DUMP_FORMAT = re.compile(r"--xla_dump_hlo_(?:as_(?:text|proto|dot|html|url)|snapshots)\b")

_ALLOWED = re.compile(
    r"(?:XLA|PT_XLA|PJRT|TF_CPP)_\w+|LIBTPU_INIT_ARGS|(?:CPU|GPU|TPU)_NUM_DEVICES"
    r"|TPU_(?:ACCELERATOR_TYPE|MEGACORE|VISIBLE_CHIPS|WORKER_ID|\w*BOUNDS)"
    r"|(?:LOCAL_)?(?:RANK|WORLD_SIZE)|TORCH_SHOW_CPP_STACKTRACES|OMP_NUM_THREADS"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH|ADDR")


class Settings(NamedTuple):
    """What the user asked for. It reaches every process of the job through the environment.

    `results` records digests of what the job computes, and `numbers` checks each op's values.
    """

    folder: str
    ir: str = "text"
    light: bool = False
    steps: int | None = None
    results: bool = False
    numbers: bool = False
    profile: bool = False

    @property
    def options(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if name != "folder"}

    def export(self, environ: MutableMapping[str, str]) -> None:
        """Make every Python process that starts with this environment load the probe."""
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_BOOT, environ.get("PYTHONPATH")]))
        environ[FOLDER_VARIABLE] = self.folder
        environ["XLALOG_OPTIONS"] = json.dumps(self.options)

    @classmethod
    def inherited(cls, environ: Mapping[str, str]) -> Settings:
        return cls(environ[FOLDER_VARIABLE], **json.loads(environ.get("XLALOG_OPTIONS", "{}")))


def switch_on(
    environ: MutableMapping[str, str],
    settings: Settings,
    folder: str,
    release: tuple[int, int] | None,
) -> None:
    """Send the output of a process with this environment to `folder`.

    XLA_METRICS_FILE is never set: it makes the first sync raise on 2.5 and 2.6.
    """
    environ["XLA_IR_DEBUG"] = "1"
    environ["XLA_HLO_DEBUG"] = "1"
    environ["PT_XLA_DEBUG_LEVEL"] = "2"
    environ["PT_XLA_DEBUG_MAX_FRAME"] = "1000000"
    environ["PT_XLA_DEBUG_FILE"] = os.path.join(folder, "analysis.log")
    environ["XLA_FNTRACKER_FILE"] = os.path.join(folder, "fallbacks.txt")
    environ.pop("XLA_FNTRACKER_LEVEL", None)
    environ.pop("XLA_FNTRACKER_LIST", None)
    if settings.light and (release is None or release >= FIRST_WITH_BLOCKS):
        environ.pop("XLA_SAVE_TENSORS_FILE", None)
    else:
        environ["XLA_SAVE_TENSORS_FILE"] = os.path.join(folder, "graphs.txt")
        environ["XLA_SAVE_TENSORS_FMT"] = settings.ir
    theirs = own_flags(environ)
    environ[_ADDED_FLAGS] = _dump_flags(theirs, os.path.join(folder, "hlo"))
    environ["XLA_FLAGS"] = f"{theirs} {environ[_ADDED_FLAGS]}".strip()


def own_flags(environ: Mapping[str, str]) -> str:
    """XLA_FLAGS without what a parent process's capture added."""
    return environ.get("XLA_FLAGS", "").replace(environ.get(_ADDED_FLAGS, ""), "").strip()


def dump_folder(flags: str) -> str | None:
    """The value of --xla_dump_to; the last one counts."""
    found = _DUMP_TO.findall(flags)
    if not found:
        return None
    double_quoted, single_quoted, bare = found[-1]
    return str(re.sub(r"\\(.)", r"\1", double_quoted) or single_quoted or bare)


def _dump_flags(theirs: str, folder: str) -> str:
    folder_of_theirs = dump_folder(theirs)
    if folder_of_theirs == "-":
        return ""  # They dump to stdout, where a proto would be binary noise.
    if folder_of_theirs:
        # Text is the default only while no format is named, so naming ours must name it too.
        text = "" if _DUMP_FORMAT.search(theirs) else " --xla_dump_hlo_as_text=true"
        return "--xla_dump_hlo_as_proto=true" + text
    if re.search(r"""[\s"'\\]""", folder):
        folder = '"' + re.sub(r'(["\\])', r"\\\1", folder) + '"'
    return f"--xla_dump_to={folder} --xla_dump_hlo_as_proto=true --xla_dump_include_timestamp=true"


def allowed_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The only variables that a capture stores."""
    return {
        name: environ[name]
        for name in sorted(environ)
        if _ALLOWED.fullmatch(name) and not _SECRET.search(name)
    }


def release_of(version: str | None) -> tuple[int, int] | None:
    """(2, 9) for `2.9.0+git1234`."""
    found = re.match(r"(\d+)\.(\d+)", version or "")
    return (int(found[1]), int(found[2])) if found else None
