"""Log text stays text in a spreadsheet, and numbers stay numbers."""

import csv
import io

import pytest

from xlalog.report.tables import TableRows


def written(*cells):
    file = io.StringIO()
    TableRows(["name"] * len(cells), [cells]).write_csv(file)
    header, row = csv.reader(io.StringIO(file.getvalue()))
    assert header == ["name"] * len(cells)
    return row


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "  =1", "\uff1d1", '"=1'])
def test_a_formula_is_marked_as_text(text):
    assert written(text) == [f"'{text}"]
    assert written(f"a;{text}") == [f"a;'{text}"]


def test_numbers_and_plain_text_are_unchanged():
    assert written(-3, -0.5, 10**20, 'a,"b"', "x=-1") == [
        "-3",
        "-0.5",
        str(10**20),
        'a,"b"',
        "x=-1",
    ]


def test_unknown_values_are_empty():
    assert written(None, float("nan"), float("inf")) == ["", "", ""]


def test_control_characters_are_spelled_out():
    assert written("\t=1\r\n\x1b[2J\x00\ud800") == [r"\t=1\r\n\x1b[2J\x00\ud800"]


def test_each_row_is_written_before_the_next_is_made():
    file = io.StringIO()
    TableRows(["lines"], ([file.getvalue().count("\n")] for _ in range(3))).write_csv(file)
    assert file.getvalue() == "lines\n1\n2\n3\n"
