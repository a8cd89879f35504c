"""Under the name mpiexec or mpirun: whose launcher was meant? Hydra and Open MPI have both names, and they differ."""

import os
import sys

_HYDRAS = ("mpichversion", "impi_info")


def of_installation() -> str:
    """The launcher that comes with the MPI library in use."""
    return "openmpi" if open_mpi_prefix() else "hydra"


def open_mpi_prefix() -> str | None:
    """Where Open MPI is installed, if it is the first MPI library in our environment or on PATH."""
    for folder in [os.path.dirname(sys.executable), *os.get_exec_path()]:
        hydra = any(os.path.exists(os.path.join(folder, name)) for name in _HYDRAS)
        if os.path.exists(os.path.join(folder, "ompi_info")):
            chosen = os.path.realpath(os.path.join(folder, "mpicc"))  # Debian can have both
            return os.path.dirname(os.path.abspath(folder)) if not hydra or "opal_wrapper" in chosen else None
        if hydra:
            break
    return None
