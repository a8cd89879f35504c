"""Debian's MPICH and Open MPI, from C and from Python, and programs that hide which library they use."""

import subprocess
import venv
from pathlib import Path

import pytest
from support.sandbox import BIN, C_PROGRAM, LIMIT, ROOT

pytestmark = pytest.mark.rig
SONAMES = {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    for name in SONAMES:
        command = [f"/usr/bin/mpicc.{name}", C_PROGRAM, "-o", folder / name]
        subprocess.run(command, check=True, timeout=LIMIT)
    return folder


@pytest.fixture(params=["one host", "two hosts"])
def somewhere(request, here):
    if request.param == "two hosts":
        request.getfixturevalue("rig").attach(here)
        here.flags = ["--launcher", "ssh", "-hosts", "rig2,rig3"]
    return here


@pytest.mark.parametrize("library", SONAMES)
def test_a_c_program_runs_and_aborts(somewhere, built, library):
    assert somewhere.run("-n", 3, built / library, "pause").lines == [f"{rank} of 3: 3" for rank in range(3)]
    result = somewhere.run("-n", 3, "nice", built / library, "abort")
    assert (result.status, "called MPI_Abort with code 42" in result.verdict) == (42, True)


@pytest.mark.parametrize("library", SONAMES)
def test_mpi4py_runs_on_it(somewhere, library):
    # mpi4py's wheel looks for MPICH under a name that Debian does not give it.
    (somewhere.dir / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    somewhere.env |= {"MPI4PY_LIBMPI": SONAMES[library], "LD_LIBRARY_PATH": str(somewhere.dir)}
    result = somewhere.run("-n", 3, ROOT / "examples/pi.py")
    assert result.lines == ["pi is about 3.1415926536, from 1,000,000 strips on 3 ranks"]


def test_open_mpi_4_spawns(somewhere):
    source = """
        from mpi4py.futures import MPIPoolExecutor
        if __name__ == "__main__":
            print(*MPIPoolExecutor(2).map(abs, [-1, -2]))
        """
    assert somewhere.python(1, source, "-x", f"MPI4PY_LIBMPI={SONAMES['openmpi']}").lines == ["1 2"]


@pytest.mark.parametrize("flags", [[], ["--mpi", "mpich"]])
def test_a_hidden_open_mpi_never_runs_as_worlds_of_one(here, built, flags):
    result = here.run(*flags, "-n", 2, "sh", "-c", f"{built}/openmpi -")
    assert (result.status, result.out) == (125, "")
    assert "add --mpi openmpi" in result.verdict


def test_the_flag_settles_it(here, built):
    result = here.run("--mpi", "openmpi", "-n", 2, "sh", "-c", f"{built}/openmpi -")
    assert result.lines == ["0 of 2: 1", "1 of 2: 1"]


@pytest.mark.parametrize(("name", "module"), [("mpjrun", True), ("mpirun", False)])
def test_no_flag_is_needed_where_open_mpi_is_the_environments(here, built, c_program, name, module):
    venv.create(here.dir / "bare", symlinks=True)
    (here.dir / name).symlink_to(BIN / "mpjrun")
    if module:
        (here.dir / "ompi_info").symlink_to("/usr/bin/ompi_info")
    here.env["PATH"] = f"{here.dir}:/usr/bin"
    for program in (built / "openmpi", c_program):  # the second is MPICH's, so the guess is wrong
        result = here.command(name, "--python", "bare/bin/python", "-n", 2, "sh", "-c", f"{program} -")
        assert result.lines == ["0 of 2: 1", "1 of 2: 1"]


def test_the_users_parameter_file_wins_over_our_defaults(here):
    (here.home / ".openmpi").mkdir()
    (here.home / ".openmpi/mca-params.conf").write_text("btl_tcp_if_exclude = eth9\nbtl = self,vader\n")
    source = "from mpi4py import MPI\nprint(MPI.COMM_WORLD.allreduce(1))"
    result = here.python(2, source, "-x", f"MPI4PY_LIBMPI={SONAMES['openmpi']}", "--mca", "btl_base_verbose", 10)
    assert (result.out, "component vader" in result.err, "component tcp" in result.err) == ("2\n2\n", True, False)
