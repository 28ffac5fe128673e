"""The causes of errors that have several, each with a check that tells whether it is the one."""

from xlalog.analysis.cures import Advice

_CAUSES = {
    "tpu-held": (
        "Another process holds the TPU, such as an earlier run or another notebook.",
        "`sudo lsof -w /dev/accel* /dev/vfio/*` lists it.",
        "End it, and remove /tmp/libtpu_lockfile.",
    ),
    "tpu-opened-twice": (
        "The job opened the TPU before it started its workers.",
        "look for a device or a tensor on it outside the function that is spawned.",
        "Move that inside.",
    ),
    "foreign-launcher": (
        "The workers were started by another launcher than torch_xla's, so each opens every chip.",
        "the job runs as one process, but not as several.",
        "Use torch_xla.launch; under torchrun, first call dist.init_process_group('xla', "
        "init_method='xla://').",
    ),
    "host-absent": (
        "The job is not running on every host of the slice.",
        "`gcloud compute tpus tpu-vm describe` lists more hosts than you started it on.",
        "Run the same command with --worker=all.",
    ),
    "wrong-image": (
        "The TPU VM was made with the wrong runtime version for its chip.",
        "`ls /dev/accel* /dev/vfio` shows no chips.",
        "Make it again with the --version for that chip, such as v2-alpha-tpuv6e for a v6e.",
    ),
    "container-hides-tpu": (
        "A container hides the chips or the other hosts.",
        "the job starts outside it.",
        "Run it with --privileged --net=host.",
    ),
    "no-tpu-attached": (
        "This machine has no TPU, so torch_xla finds no chip.",
        "`grep -l 0x1ae0 /sys/bus/pci/devices/*/vendor` prints nothing.",
        "Choose a TPU runtime, or set PJRT_DEVICE=CPU.",
    ),
    "chip-too-new": (
        "This torch_xla is older than the chip, and does not count it.",
        "torch_xla._internal.tpu.num_available_chips() is 0 on a TPU VM.",
        "Upgrade torch and torch_xla.",
    ),
    "libtpu-absent": (
        "libtpu, which drives the TPU, is not installed.",
        "`pip list` shows neither libtpu nor libtpu-nightly.",
        "Install `torch_xla[tpu]`.",
    ),
    "libtpu-of-another-release": (
        "The installed libtpu is not the one that torch_xla was built for, as after installing "
        "jax[tpu].",
        "`pip list` shows another than torch_xla's `tpu` extra pins.",
        "Install `torch_xla[tpu]` again, last.",
    ),
    "libtpu-from-elsewhere": (
        "Another copy of libtpu is loaded first.",
        "TPU_LIBRARY_PATH or PTXLA_TPU_LIBRARY_PATH is set, or /lib/libtpu.so exists.",
        "Unset it, or point it at the installed one.",
    ),
    "torch-of-another-release": (
        "torch and torch_xla are from different releases.",
        "`xlalog doctor` compares them.",
        "Install the same version of both.",
    ),
    "built-for-another-torch": (
        "torch_xla or an extension, such as torchvision, was built for another build of torch "
        "(CUDA, nightly, another C++ ABI).",
        "importing each one alone shows which.",
        "Install it from the same source as torch.",
    ),
    "replicas-starved": (
        "On the CPU backend, replicas are threads that give up on a collective after 40 s, and "
        "one was late. A TPU has no such limit.",
        "it passes on an idle machine.",
        "Lower CPU_NUM_DEVICES, or use a smaller input for this trial.",
    ),
    "replicas-differ": (
        "One replica never reached the collective.",
        "look for a collective, a sync or a read under `if rank == 0`, and for loaders of unequal "
        "length.",
        "Make every replica run the same steps.",
    ),
}

CURES = {
    id: Advice(f"{{number}}{cause} Check: {check} {cure}")
    for id, (cause, check, cure) in _CAUSES.items()
}
