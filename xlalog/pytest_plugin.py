"""`@pytest.mark.xlalog(compilations=2, reads=0)`: `xlalog.expect` around a test's own body.

pytest loads this in every project that has xlalog installed, so it imports nothing until a marked
test runs.
"""

from __future__ import annotations

import pytest

import xlalog


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "xlalog(compilations=None, reads=None, fallbacks=None): fail if the test makes torch_xla "
        "compile, read from the device or fall back to the CPU more often than this",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Fixtures run outside the limits, so one can warm the step up."""
    markers = list(item.iter_markers("xlalog"))
    if not markers:
        return
    if any(marker.args for marker in markers):
        pytest.fail("Name each limit, as in @pytest.mark.xlalog(compilations=2).", pytrace=False)
    # A test's own marker overrides its class's, and that its module's, limit by limit.
    limits = {name: value for marker in reversed(markers) for name, value in marker.kwargs.items()}

    def run_within_limits() -> None:
        __tracebackhide__ = True
        with xlalog.expect(**limits):
            type(item).runtest(item)

    item.runtest = run_within_limits  # type: ignore[method-assign]
