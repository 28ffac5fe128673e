"""The stored form of what the probe measured of the steps."""

from xlalog.model.samples import Doing
from xlalog.store.spelling import Codes

STORED = [Codes(Doing, {"": Doing.OTHER, "code": Doing.OWN_CODE})]
