"""Telling from file names alone whether an environment's MPI is Open MPI."""

import pytest

from mpj.daemon.plan import open_mpi

FILES = {
    "ompi": ["ompi_info"],
    "mpich": ["hydra_pmi_proxy"],
    "intel": ["impi_info"],
    "plain": [],
    "debian-ompi": ["ompi_info", "mpichversion", "mpirun -> orterun"],
    "debian-other": ["ompi_info", "mpichversion", "mpirun -> mpiexec.hydra"],
    "layer": ["python -> ../mpich/python"],
}


@pytest.mark.parametrize(
    ("beside_python", "path", "told", "expected"),
    [
        ("ompi", "mpich", {}, True),
        ("mpich", "ompi", {}, False),
        ("plain", "plain:ompi:mpich", {}, True),
        ("plain", "intel:ompi", {}, False),
        ("plain", "missing:plain", {}, False),
        ("plain", "debian-ompi", {}, True),
        ("plain", "debian-other", {}, False),
        ("layer", "ompi", {}, False),
        ("mpich", "", {"MPI4PY_LIBMPI": "libmpi.so.40"}, True),
        ("mpich", "", {"MPI4PY_MPIABI": "Open-MPI"}, True),
        ("ompi", "", {"MPI4PY_LIBMPI": "/opt/lib/libmpi.so.12"}, False),
        ("ompi", "", {"MPI4PY_LIBMPI": "libmpi.so"}, True),
    ],
)
def test_the_nearest_library_counts(tmp_path, beside_python, path, told, expected):
    for folder, entries in FILES.items():
        (tmp_path / folder).mkdir()
        for name, _, target in (entry.partition(" -> ") for entry in entries):
            (tmp_path / folder / name).symlink_to(target) if target else (tmp_path / folder / name).touch()
    env = {"PATH": ":".join(str(tmp_path / folder) for folder in path.split(":")), **told}
    assert open_mpi.is_default(str(tmp_path / beside_python / "python"), env) is expected
