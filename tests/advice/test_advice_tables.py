"""What the tables of cures claim about themselves."""

import importlib
import pkgutil
import re

import pytest

from xlalog.analysis import cures
from xlalog.analysis.cures import compile, fallbacks, libraries, rewrites

ROWS = compile.CURES | fallbacks.CURES | libraries.CURES | rewrites.CURES
SUBJECTS = "compile", "decompositions", "libraries", "recipes", "torch"


def test_a_cure_is_called_tried_only_if_a_case_applies_it():
    modules = (importlib.import_module(f"test_advice_{name}") for name in SUBJECTS)
    applied = {case.says for module in modules for case in module.CASES}
    # test_advice_time.py applies this one.
    assert {id for id, row in ROWS.items() if row.tried} - applied == {"upload-once"}


@pytest.mark.parametrize("id", sorted(set(libraries.CURES) - {"another-value"}))
def test_no_option_of_a_library_is_advised_untried(id):
    assert ROWS[id].tried or not re.search(r"\w=", ROWS[id].text)


def test_no_id_is_in_two_tables():
    names = (f"{cures.__name__}.{one.name}" for one in pkgutil.iter_modules(cures.__path__))
    ids = [id for name in names for id in importlib.import_module(name).CURES]
    assert sorted(ids) == sorted(cures.table())
