"""The stored form of what the probe measured of the steps."""

from xlalog.model.samples import (
    Doing,
    RepeatedUpload,
    RepeatedUploads,
    StackTime,
    StepSamples,
    Stretch,
    ThreadSamples,
)
from xlalog.store.spelling import Codes, Keys

STORED = [
    Keys(StepSamples, "threads workers loader_threads batch_seconds", document="xlalog-steps"),
    Keys(ThreadSamples, "device counts_executions shares_timers quiet compiling bars"),
    Keys(Stretch, "steps parts device_busy running cpu stacks fetching"),
    Keys(StackTime, "frames doing parts"),
    Codes(
        Doing,
        {
            "": Doing.OTHER,
            "read": Doing.READ,
            "loader": Doing.LOADER,
            "workers": Doing.WORKERS,
            "starting": Doing.STARTING,
            "code": Doing.OWN_CODE,
        },
    ),
    Keys(RepeatedUploads, "tensors", document="xlalog-uploads"),
    Keys(RepeatedUpload, "frames shape size uploads syncs_apart seconds"),
]
