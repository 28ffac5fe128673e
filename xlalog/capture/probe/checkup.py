"""Run by `xlalog doctor` in the job's interpreter: tries torch_xla and writes down what it saw.

The facts go to the file named by the first argument, again after each stage, because a broken
installation can abort the process. Standard library only, Python 3.8.
"""

from __future__ import annotations

import json
import platform
import sys
import sysconfig
from importlib import metadata


def main(result_file: str) -> None:
    facts: dict[str, object] = {
        "python": platform.python_version(),
        "libdir": sysconfig.get_config_var("LIBDIR"),
    }

    def record(**more: object) -> None:
        facts.update(more)
        with open(result_file, "w", encoding="utf-8") as file:
            json.dump(facts, file)

    record(
        torch=_version("torch"),
        torch_xla=_version("torch_xla", "torch-xla"),
        libtpu=_version("libtpu", "libtpu-nightly"),
    )
    try:
        import torch
        import torch_xla
        import torch_xla.core.xla_model as xm

        record(imported=True, torch=str(torch.__version__), torch_xla=torch_xla.__version__)
        result = torch.ones(2).to(xm.xla_device()) * 3
        record(ir=torch_xla._XLAC._get_xla_tensors_text([result]))
        record(result=result.tolist())
    except Exception as error:
        record(error=f"{type(error).__name__}: {error}")


def _version(*names: str) -> str | None:
    for name in names:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


if __name__ == "__main__":
    main(sys.argv[1])
