"""Other releases of mpjrun, each in a folder that PYTHONPATH puts ahead of the installed one."""

import shutil
import subprocess

import pytest

import mpj
from support.sandbox import LIMIT, ROOT

RELEASED = "a60a8fc"


def install(folder, source=mpj.__path__[0], edit=""):
    """Replace the files in `folder`, as pip would, and add a line to version.py. Returns the variables to run it."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder / "mpj")
    if edit:
        with (folder / "mpj/core/version.py").open("a") as file:
            file.write(f"{edit}\n")
    return {"PYTHONPATH": str(folder)}


def install_released(folder):
    """The same for the last release, from git's history."""
    (source := folder / "source").mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True, timeout=LIMIT)
    if archive.returncode:
        pytest.fail(f"this checkout lacks commit {RELEASED}; in a shallow clone, run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True, timeout=LIMIT)
    return install(folder / "site", source / "mpj")
