import pytest
from support import analyze_text


@pytest.fixture
def analyze(tmp_path):
    return lambda text, **options: analyze_text(tmp_path, text, **options)
