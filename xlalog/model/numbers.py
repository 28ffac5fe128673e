"""What the probe records about whether a job computes the right thing."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.facts import fact
from xlalog.model.results import Digests


@fact("numbers")
class Numbers(NamedTuple):
    """Of one process. `failed` says that the probe met an error, and may have missed something."""

    digests: Digests | None = None
    failed: bool = False
