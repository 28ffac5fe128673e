"""Writes docs/thresholds.md from the constants in xlalog/analysis/thresholds."""

import ast
import itertools

from support import ROOT

PAGE = ROOT / "docs" / "thresholds.md"
HEAD = """# Thresholds

These numbers decide what is a [finding](findings.md). They are shares, counts and sizes, chosen to
mean the same on a TPU as on the CPU, where they were tried. `python tests/threshold_table.py` makes
this page from `xlalog/analysis/thresholds`.
"""


def one_line(text):
    return " ".join(text.split()).replace("|", "\\|")


def section(path):
    source = path.read_text(encoding="utf-8")
    module = ast.parse(source)
    rows = []
    for constant, after in itertools.pairwise([*module.body, None]):
        if isinstance(constant, ast.Assign):
            name, value = constant.targets[0].id, ast.get_source_segment(source, constant.value)
            assert isinstance(after, ast.Expr), f"{path.name} gives no reason for {name}"
            rows.append(f"| `{name}` | `{one_line(value)}` | {one_line(after.value.value)} |\n")
    title = path.stem.replace("_", " ").capitalize()
    about = one_line(ast.get_docstring(module))
    return f"\n## {title}\n\n{about}\n\n| Name | Value | Why |\n|---|---|---|\n{''.join(rows)}"


def page():
    subjects = sorted((ROOT / "xlalog" / "analysis" / "thresholds").glob("[a-z]*.py"))
    return HEAD + "".join(map(section, subjects))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
