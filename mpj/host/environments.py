"""Find the Python environment that the user's shell has activated."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def activated(environ: "Mapping[str, str]", besides: str) -> "str | None":
    """The folder of the active venv or conda environment, unless there is none or it is the folder `besides`.

    `uv run` and `poetry run` count as activating. Of a venv and a conda environment, the one first on PATH is active.
    """
    path = [os.path.normpath(folder) for folder in environ.get("PATH", "").split(":")]
    named = [os.path.normpath(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    usable = [folder for folder in named if os.access(f"{folder}/bin/python", os.X_OK)]
    usable.sort(key=lambda folder: [*path, f"{folder}/bin"].index(f"{folder}/bin"))
    return usable[0] if usable and os.path.realpath(usable[0]) != os.path.realpath(besides) else None
