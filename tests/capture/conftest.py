import sys
from pathlib import Path

import pytest
from capture_support import with_jobs

# Capturing needs Linux, as torch_xla does.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """A folder holding a copy of the jobs."""
    return with_jobs(tmp_path)
