"""Choose the interpreter for a program that names none."""

import os
import sys

from mpj.host import environments


def default() -> str:
    """mpjrun's own, unless that lacks mpi4py and the user has another, as after `uv tool install` or pipx."""
    if active := environments.activated(os.environ, sys.prefix):
        other: str | None = os.path.join(active, "bin/python")
    elif environments.is_tools(sys.prefix):
        import shutil

        other = shutil.which("python3")
    else:
        return sys.executable
    from importlib.util import find_spec

    return os.path.abspath(other) if other and not find_spec("mpi4py") else sys.executable
