"""Tell the kinds of Python environment apart, and find the one that the user has activated."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping


def activated(environ: Mapping[str, str], besides: str) -> str | None:
    """The folder of the active venv or conda environment, unless there is none or it is the folder `besides`.

    `uv run` and `poetry run` count as activating. Of a venv and a conda environment, the one first on PATH is active.
    """
    path = [os.path.normpath(folder) for folder in environ.get("PATH", "").split(":")]
    named = [os.path.normpath(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    usable = [folder for folder in named if os.access(f"{folder}/bin/python", os.X_OK)]
    usable.sort(key=lambda folder: [*path, f"{folder}/bin"].index(f"{folder}/bin"))
    return usable[0] if usable and os.path.realpath(usable[0]) != os.path.realpath(besides) else None


def is_tools(prefix: str) -> bool:
    """Whether `uv tool` or pipx has made this environment for one command. Users install nothing there."""
    return any(os.path.exists(os.path.join(prefix, name)) for name in ("uv-receipt.toml", "pipx_metadata.json"))


def install_command(python: str, prefix: str) -> list[str]:
    """The words that install packages for an interpreter. An environment that uv has made has no pip."""
    try:
        with open(os.path.join(prefix, "pyvenv.cfg"), "rb") as file:
            by_uv = b"\nuv = " in file.read()
    except OSError:
        by_uv = False
    return ["uv", "pip", "install", "--python", python] if by_uv else [python, "-m", "pip", "install"]
