"""The stored form of the runtime's metrics."""

from xlalog.model.metrics import Metric, Series, Symptom
from xlalog.store.spelling import Keys

STORED = [
    Keys(Metric, "samples total unit peak"),
    Keys(Series, "name points"),
    Keys(Symptom, "metric times steps seconds steady_since"),
]
