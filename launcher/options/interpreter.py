"""Choose the interpreter for a program that names none."""

import os
import sys
from importlib.machinery import PathFinder

from mpj.host.environments import activated


def default() -> str:
    """mpjrun's own, unless that lacks mpi4py and another environment is active, as after `uv tool install` or pipx."""
    other = activated(os.environ, sys.prefix)
    return os.path.join(other, "bin/python") if other and not PathFinder.find_spec("mpi4py") else sys.executable
