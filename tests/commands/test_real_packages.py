"""Programs on conda-forge's builds of real packages print what they print under Hydra, however their ranks start."""

import pytest
from support.sandbox import ROOT
from support.sharing import WARM, run

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

BIN = ROOT / ".venv-real/bin"
PROGRAMS = ROOT / "benchmarks/programs/real"


@pytest.fixture
def real(here):
    conda = (BIN / "python").resolve(strict=True).parent
    here.env |= {"PATH": f"{BIN}:{conda}:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
    here.hydra = conda / "mpiexec"
    return here


@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("parallel_hdf5", {"h5py", "numpy", "mpi4py.MPI"}),
        ("petsc_laplace", {"petsc4py", "numpy"}),
        ("emcee_pool", {"emcee", "schwimmbad", "scipy"}),
        ("sklearn_search", {"sklearn", "scipy", "mpi4py.MPI"}),
    ],
)
def test_a_real_program_prints_what_it_does_under_hydra(real, name, packages):
    program = [BIN / "python", PROGRAMS / f"{name}.py"]
    # Only the output counts, since Hydra may kill a pool's workers as they end, and call that a failure.
    expected = real.command(real.hydra, "-n", 2, *program, env={"PYTHONUNBUFFERED": "1"}).out.splitlines()[:1]
    real.excuse_segments()  # that those workers leave
    runs = [run(real, *flags, program=program) for flags in ([], ["--warm"], ["--warm"])]
    for each in runs:
        assert each.seen == (0, expected, [], []), each.said
        assert each.shared >= packages, each.said
    assert WARM in runs[-1].said


def test_each_rank_has_its_own_random_stream_in_torch(real):
    source = """
        import torch
        print("free", torch.rand(2, dtype=torch.float64).tolist())
        torch.manual_seed(1)
        print("seeded", torch.rand(2).tolist())
        """
    real.write("app.py", source)
    runs = [run(real, *flags) for flags in ([], [], ["--preload", "torch"])]
    assert ["torch" in each.shared for each in runs] == [True, True, True], runs[1].said
    lines = {line for each in runs for line in each.out}
    assert sorted(line.split()[0] for line in lines) == ["free"] * 6 + ["seeded"]
