"""Says whose file a path is, for the probe and for analysis alike.

Paths are only text, since the files may be on another machine. The probe imports this, so it needs
nothing but the standard library of Python 3.8.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .graph import Stack

USER = "user"
LIBRARY = "library"
"""A third party's, other than torch and torch_xla."""
FRAMEWORK = "framework"
"""torch, torch_xla, and the libraries that only wrap calls."""
MACHINERY = "machinery"
"""The standard library, generated code, console scripts and xlalog itself."""

TORCH = ("torch", "torch_xla", "torch_xla_py")
OFTEN_CLONED = ("transformers", "diffusers", "accelerate", "peft", "lightning", "torchmetrics")
KNOWN_PACKAGES = (*TORCH, *OFTEN_CLONED, "timm", "torchvision")
"""A copy of one of these is not the user's code, even if it lies in their project."""

_WRAPPERS = ("typing_extensions.py", "wrapt", "decorator.py", "six.py", "absl")
_WRAPPERS_AND_TORCH = frozenset({*_WRAPPERS, "lightning_utilities", *TORCH})

_OURS = re.compile(r"(?:^|/)xlalog/(?:capture/(?:probe|boot|block)/|api/\w+\.py$|pytest_plugin)")
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|[^/]+\.egg)/")
_STANDARD = re.compile(
    r"(?:^|/)(?:lib(?:64)?/(?:python|pypy)[23]\.\d+t?"
    r"|(?:[Pp]ython[\d.\-]*|\w*conda\d?|envs/[^/]+)/Lib)/"
)
_GENERATED = re.compile(
    r"^<(?!ipython-input-|stdin>|python-input-|cell )|/torchinductor_|/_remote_module_non_script"
    r"|(?:^|/)(?:bin/[^/.]+|Scripts/[^/]+\.exe/__main__\.py)$"
)
# A folder called torch or transformers is often the user's own, so a copy of the library is known
# by what is inside it.
_TORCH_CLONE = re.compile(
    r"(?:^|/)(?=torch/(?:_\w+|(?:functional|serialization|overrides|tensor|library)\.py$"
    r"|(?:nn|optim|autograd|utils|distributed|distributions|fx|jit|amp|cuda|multiprocessing"
    r"|profiler|export|ao|testing)/)"
    r"|torch_xla/(?:_\w+|core|distributed|debug|experimental|amp|utils|test|runtime|torch_xla"
    r"|torchax|stablehlo|xla_model)(?:/|\.py$)|torch_xla_py/)"
)
_LIBRARY_CLONE = re.compile(
    rf"(?:^|/)src/(?=(?:{'|'.join(OFTEN_CLONED)})/)"
    r"|(?:^|/)(?=(?:timm|torchvision)/(?:models|layers|data|ops|optim|transforms)/"
    r"|transformers/(?:(?:models/\w+/)?modeling_|generation/utils|(?:masking|cache)_utils)"
    r"|diffusers/(?:pipelines/\w+/pipeline_|schedulers/scheduling_)|transformers_modules/)"
)


class Owner(NamedTuple):
    """`short` is a package's file from the package on: `transformers/masking_utils.py`."""

    kind: str
    short: str = ""


def owner_of(path: str, library_paths: tuple[str, ...] = ()) -> Owner:
    """`library_paths` are what a capture recorded: folders of packages, and KNOWN_PACKAGES' own."""
    path = normal(path)
    if is_ours(path):
        return Owner(MACHINERY)
    if (short := _from_its_package(path, library_paths)) is not None:
        is_framework = short.partition("/")[0] in _WRAPPERS_AND_TORCH
        return Owner(FRAMEWORK if is_framework else LIBRARY, short)
    return Owner(MACHINERY if _STANDARD.search(path) or _GENERATED.search(path) else USER)


def is_ours(path: str) -> bool:
    """The parts of xlalog that run inside a job."""
    return "xlalog/" in path and _OURS.search(path) is not None


def job_frames(frames: Stack) -> Stack:
    """The stack as it is without xlalog. `--numbers` runs each op through torch's `_ops.py`."""
    ours = {at for at, frame in enumerate(frames) if is_ours(frame.file)}
    ours |= {at - 1 for at in ours if frames[at - 1].file.endswith("torch/_ops.py")}
    return tuple(frame for at, frame in enumerate(frames) if at not in ours) if ours else frames


def is_installed(path: str) -> bool:
    return _INSTALLED.match(f"/{path}") is not None


def normal(path: str) -> str:
    return path.replace("\\", "/")


def _from_its_package(path: str, library_paths: tuple[str, ...]) -> str | None:
    if found := _INSTALLED.match(f"/{path}"):
        return path[found.end() - 1 :]
    if _STANDARD.search(path):
        return None
    folders = (normal(folder).rstrip("/") for folder in library_paths)
    if folder := max((one for one in folders if path.startswith(f"{one}/")), key=len, default=""):
        name = folder.rpartition("/")[2]
        return name + path[len(folder) :] if name in KNOWN_PACKAGES else path[len(folder) + 1 :]
    # A capture says where torch is, so then any other folder of that name is the user's.
    found = _LIBRARY_CLONE.search(path) or (None if library_paths else _TORCH_CLONE.search(path))
    return path[found.end() :] if found else None
