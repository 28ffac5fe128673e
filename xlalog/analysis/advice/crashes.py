"""What to do about an error: by its words if it is well known, and otherwise by where it arose."""

from __future__ import annotations

import re

from xlalog.analysis.findings.crash.root_errors import RootError

_KNOWN = (
    (
        r"Could not find registered platform|Op type not registered|PJRT API version|"
        r"[Mm]ismatched PJRT|Unexpected PJRT_\w+ size",
        "The TPU runtime and the installed wheels do not match. Install torch, torch_xla and "
        "libtpu of one release. On Colab, remove any `%tensorflow_version` line: it switches "
        "the runtime.",
    ),
    (
        r"undefined symbol",
        "torch and torch_xla are from different releases. Install the same version of both; "
        "`xlalog doctor` checks this.",
    ),
    (
        r"libpython[\d.]+m?\.so",
        "torch_xla needs Python's shared library. Add the interpreter's lib folder to "
        "LD_LIBRARY_PATH (with conda, $CONDA_PREFIX/lib), or install the libpython3 package.",
    ),
    (
        r"Device or resource busy|already in use by|libtpu_lockfile|libtpu multi-process lock|"
        r"/dev/accel\d+\): Operation not permitted",
        "Another process holds the TPU. Find it with `sudo lsof -w /dev/accel* /dev/vfio/*` and "
        "end it, or restart the notebook's kernel; then remove /tmp/libtpu_lockfile.",
    ),
    (
        r"slice_builder_worker_addresses",
        "The environment lists one TPU process, as Kaggle's and Colab's do, but the job starts "
        "several. Call os.environ.pop('TPU_PROCESS_ADDRESSES') before importing torch_xla.",
    ),
    (
        r"Missing XLA configuration|PJRT_DEVICE is not set",
        "torch_xla has no device to use. Set PJRT_DEVICE=TPU (before 2.0, XRT_TPU_CONFIG). If the "
        "job is not meant for XLA, uninstall torch_xla: frameworks use it when they find it.",
    ),
    (
        r"Runtime is already initialized|Cannot replicate if number of devices|"
        r"ComputationClient already initialized",
        "The XLA device was used before the workers were spawned. Move every use of it into the "
        "function that xmp.spawn or torch_xla.launch runs.",
    ),
    (
        r"has no attribute '(?:xrt_world_size|get_ordinal|get_local_ordinal)'",
        "This release of torch_xla has moved that call to torch_xla.runtime: world_size(), "
        "global_ordinal() and local_ordinal(). If a library makes the call, upgrade the library.",
    ),
    (
        r"module 'torch' has no attribute 'xla'",
        "torch.utils.checkpoint does not know XLA devices. Use torch_xla.utils.checkpoint, or "
        "turn gradient checkpointing off.",
    ),
    (
        r"mixed precision is disallowed",
        "One op got floats of two precisions. Cast both operands to one dtype with .to(dtype).",
    ),
    (
        r"X64 element types",
        "A TPU has no 64-bit form of this op. Cast its operands to int32 or float32.",
    ),
    (
        r"Computation requires more parameters",
        "One graph has too many inputs. Check that every step ends in torch_xla.sync(), and sync "
        "inside long loops.",
    ),
    (
        r"invalid python storage|Tensor that doesn't have storage|XLA tensors do not have storage",
        "This code wants a tensor's memory, which an XLA tensor does not have. Give it CPU "
        "tensors: call .cpu() first, or save with xm.save.",
    ),
    (
        r"Could not run 'aten::empty\w*[.\w]*' with arguments from the 'XLA' backend",
        "The file holds XLA tensors, and this process has no torch_xla to load them with. Save "
        "them with xm.save, which moves them to the CPU first.",
    ),
    (
        r"autograd's threading in combination with fork",
        "A backward pass ran before the workers were forked. Restart the process or the kernel, "
        "and train only inside the function that is spawned.",
    ),
    (
        r"convert all Tensors to FakeTensors",
        "A traced function (scan, torch.compile) uses a tensor from outside. Pass it as an input.",
    ),
    (
        r"KeyError: '(?:COLAB_TPU_ADDR|TPU_NAME|XRT_TPU_CONFIG)'",
        "Either this machine has no TPU, or the set-up code is for the old XRT runtime. On a "
        "current one, delete that code and set PJRT_DEVICE=TPU.",
    ),
    (
        r"^Signal: (?:The Kernel|Your session) crashed",
        "The kernel died, in C++ or for lack of host memory. Save the cells as a script and run "
        "`!xlalog capture train.py`, which records why.",
    ),
    (
        r"version_counter for inference tensor",
        "Use torch.no_grad() in place of torch.inference_mode().",
    ),
    (
        r"async operation is in flight",
        "An earlier execution failed and left this tensor without a value. Find the error before "
        "this one; `xlalog capture` keeps the whole console.",
    ),
    (
        r"Error while lowering",
        "torch_xla could not turn this op into XLA. Check the shapes and dtypes in the message, "
        "or write it with other ops. With XLA_IR_DEBUG=1 the message names the line that made it.",
    ),
    (
        r"Unexpected execution happens inside",
        "Something reads a tensor value or falls back to the CPU inside torch_xla.compile with "
        "full_graph=True. Move it out of the compiled function, or drop full_graph.",
    ),
    (
        r"not an XLA tensor|Expected XLA tensor|[Ee]xpected all tensors to be on the same device",
        "One of the operands is still on the CPU. Move it with .to(device).",
    ),
    (
        r"ShapeUtil::Compatible|[Cc]annot concatenate|[Ss]hapes? (?:are|is) not compatible|"
        r"[Ii]ncompatible shapes|size of tensor a|cannot be multiplied|is invalid for input of|"
        r"[Cc]ontracting dimension sizes",
        "The operands' shapes do not fit. Print each .shape at this line, which runs no graph; "
        "a short last batch is a common cause.",
    ),
    (
        r"NCC_[A-Z]+\d+",
        "The Neuron compiler refused this graph. Rewrite the op that its message names.",
    ),
    (
        r"neuronx?-cc",
        "The Neuron compiler failed on this graph. Its log-neuron-cc.txt has the reason.",
    ),
    (
        r"\bSIGKILL\b|^Signal: Killed",
        "SIGKILL usually means that the host ran out of memory; `dmesg` tells. Every process "
        "loads its own model and data, so use fewer loader workers or a smaller batch.",
    ),
    (
        r"^Signal: SIGTERM",
        "Something told this process to stop: a scheduler, a preemption, or its launcher after "
        "another worker died. Read their logs.",
    ),
    (
        r"DEADLINE_EXCEEDED|Socket closed|[Cc]onnection (?:reset|closed|refused)|Failed to connect",
        "This process lost another one. Read the other ranks' logs for the first error.",
    ),
)
_AT_A_SYNC = (
    "The error surfaced when a graph ran, so the op at fault may be on an earlier line. Add "
    "torch_xla.sync() calls to narrow it down, or run once with PJRT_DEVICE=CPU."
)
_WORKER_DIED = (
    "This only says that a process died; its own error, if it printed one, is earlier in the log. "
    "To see it alone, run one process (nprocs=1) under `xlalog capture`."
)
_NO_LINE = (
    "The error shows no line of yours. `xlalog capture train.py` records the whole stack and "
    "the last graph; with PJRT_DEVICE=CPU it also tells whether the TPU is to blame."
)
_PLAIN_PYTHON = (
    "This is an ordinary Python error, not one from the XLA runtime. PJRT_DEVICE=CPU should "
    "reproduce it without a TPU."
)
_UNCLEAR = (
    "Nothing in the message points to the XLA runtime. Run the line with CPU tensors: if it fails "
    "there too, XLA is not the cause."
)
_FROM_XLA = "Run the line with CPU tensors: if it works there, report this to pytorch/xla."
_FROM_PYTHON = (
    r"(?:Key|Name|UnboundLocal|Attribute|ModuleNotFound|Import|FileNotFound|Permission|Syntax"
    r"|ZeroDivision|Type)Error"
)


def known_cure(text: str) -> str | None:
    return next((cure for pattern, cure in _KNOWN if re.search(pattern, text)), None)


def for_crash(root: RootError, text: str, source: str | None) -> str:
    """`text` is all that the finding quotes, and `source` the line that it names."""
    error, place = root.crash.error, root.place
    if known := known_cure(text):
        return known
    if place.inner and place.inner.function in ("mark_step", "sync"):
        return _AT_A_SYNC
    if root.is_echo and error not in ("Signal", "Fatal Python error"):
        return _WORKER_DIED
    if not place.user:
        return _NO_LINE
    if place.inner == place.user and re.match(r"(?:raise|assert)\b", source or ""):
        return "Your own code raised this, not the XLA runtime."
    if re.fullmatch(_FROM_PYTHON, error):
        return _PLAIN_PYTHON
    return _FROM_XLA if re.search(r"torch_xla|XLA|Check failed|\b[A-Z_]{7,}: ", text) else _UNCLEAR
