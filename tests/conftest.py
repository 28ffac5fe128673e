import importlib.util
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

# Without this, a library that asks torch_xla which TPU it has makes it query a cloud's metadata
# address. Lightning's Trainer asks whenever torch_xla is installed.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NEEDS = {
    "live": ("torch_xla", lambda: importlib.util.find_spec("torch_xla")),
    "advice": ("torch_xla", lambda: importlib.util.find_spec("torch_xla")),
    "browser": ("chromium", lambda: shutil.which("chromium") or shutil.which("chromium-browser")),
}


def pytest_runtest_setup(item):
    """A laptop may lack torch_xla or a browser. CI may not."""
    for marker, (name, is_there) in NEEDS.items():
        if item.get_closest_marker(marker) and not is_there():
            if os.environ.get("CI"):
                pytest.fail(f"{name} is missing, and CI skips nothing")
            pytest.skip(f"needs {name}")
