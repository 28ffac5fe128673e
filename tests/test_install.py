"""Installed outside the checkout, without torch, analysis works."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, logs


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """What the package is built from, as it is now, committed or not."""
    copy = tmp_path / "checkout"
    for name in ("xlalog", "grammars"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(checkout):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)  # By way of the sdist.
    return next((checkout / "dist").glob("*.whl"))


def git_url(checkout):
    run("git", "init", "-q", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "x",
        cwd=checkout,
    )
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_install(package, checkout, tmp_path):
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    uv = shutil.which("uv")
    run(sys.executable, "-m", "venv", *["--without-pip"] * bool(uv), "venv", cwd=tmp_path)
    pip = (
        [uv, "pip", "install", "--python", scripts / "python"]
        if uv
        else [scripts / "pip", "install"]
    )
    run(*pip, "--quiet", package(checkout), cwd=tmp_path)
    shutil.rmtree(checkout, ignore_errors=True)
    missing = "import importlib.util as u; print(u.find_spec('torch'))"
    assert run(scripts / "python", "-c", missing, cwd=tmp_path) == "None\n"
    for form in ("2.9", "2.9-dot", "2.9-hlo", "2.9-stablehlo"):
        printed = run(
            scripts / "xlalog",
            "analyze",
            logs(f"batch-shape-{form}"),
            "--format",
            "json",
            cwd=tmp_path,
        )
        assert json.loads(printed)["findings"][0]["line"] == 17
    page = run(
        scripts / "xlalog", "analyze", ROOT / "examples/recording", "--format", "html", cwd=tmp_path
    )
    assert "mask the padding" in page
