"""Inside and outside a real Slurm."""

import signal

import pytest
from support.sandbox import wait_until

pytestmark = pytest.mark.rig

WHERE = """
import os
from mpi4py import MPI
names = MPI.COMM_WORLD.gather(MPI.Get_processor_name())
if names:
    print(*names, os.environ["OMP_NUM_THREADS"], MPI.get_vendor()[0])
"""
STRAYS = "import os, time\nfrom mpi4py import MPI\nos.system('setsid sleep 600 &')\nprint('up')\ntime.sleep(600)"


@pytest.fixture
def slurm(here, site):
    site.attach(here, site.slurm)
    here.write("app.py", WHERE)
    here.write("strays.py", STRAYS)
    here.write("bin/ssh", "#!/bin/sh\nexit 1", executable=True)
    here.env["PATH"] = f"{here.dir}/bin:{here.env['PATH']}"
    yield here
    wait_until(lambda: not here.command("squeue", "--noheader").out)
    assert not list(site.folder.glob("rig?/config/mpj/*"))


def batch(box, options, command):
    """`sbatch --wait` looks only every few seconds."""
    assert box.command("sbatch", "--output=log", *options.split(), f"--wrap={command}; echo $? > s; mv s status").lines
    wait_until((box.dir / "status").exists)
    return int((box.dir / "status").read_text()), (box.dir / "log").read_text()


@pytest.mark.parametrize(("library", "name"), [("", "MPICH"), ("-x MPI4PY_LIBMPI=libmpi.so.40", "Open MPI")])
def test_a_batch_job_needs_no_flags(slurm, library, name):
    outcome = batch(slurm, "-N2 --ntasks-per-node=2", f"mpjrun {library} app.py")
    assert outcome == (0, f"rig2 rig2 rig3 rig3 1 {name}\n")


def test_an_uneven_layout_is_followed(slurm):
    assert batch(slurm, "-N2 -n5", "mpjrun app.py") == (0, "rig2 rig2 rig2 rig2 rig3 1 MPICH\n")


def test_use_is_limited_to_the_cpus_granted(slurm):
    script = "mpjrun -n 3 true; mpjrun -hosts rig1 true; mpjrun -n 3 --oversubscribe app.py"
    status, log = batch(slurm, "-N2 -n2", script)
    too_many, outside, ran = log.splitlines()
    assert (status, ran) == (0, "rig2 rig3 rig2 1 MPICH")
    assert "needs 2 CPUs on rig2, and Slurm has granted 1" in too_many
    assert "rig1 is not in this Slurm allocation" in outside


def test_a_failure_is_explained_and_becomes_the_jobs_status(slurm):
    status, log = batch(slurm, "-N2 -n2", "mpjrun sh -c 'exit $((MPJ_RANK * 7))'")
    assert (status, log) == (7, "mpjrun: rank 1 on rig3 exited with status 7\n")


@pytest.mark.parametrize("options", [[], ["--batch", "--signal=KILL"]], ids=["plain", "kill"])
def test_one_step_has_every_node_and_scancel_leaves_nothing(slurm, options):
    (job,) = slurm.command("sbatch", "--parsable", "--output=log", "-N2", "-n4", "--wrap=exec mpjrun strays.py").lines
    wait_until(lambda: (slurm.dir / "log").exists() and (slurm.dir / "log").read_text().count("up") == 4)
    steps = slurm.command("squeue", "--noheader", "--steps", "--format=%j %N").lines
    assert steps == ["batch rig2", "mpjrun rig[2-3]"]
    assert slurm.command("scancel", *options, job).lines == []


def test_srun_with_several_tasks_gets_one_message(slurm):
    result = slurm.command("srun", "-N2", "-n4", "mpjrun", "app.py")
    assert (result.status, result.out, result.err.count("srun has started 4 copies of mpjrun")) == (2, "", 1)


def test_in_salloc_and_in_a_step_of_one_task(slurm):
    assert slurm.command("salloc", "-Q", "-N2", "-n2", "mpjrun", "app.py").lines == ["rig2 rig3 1 MPICH"]
    assert slurm.command("srun", "-n1", "-c2", "mpjrun", "app.py").lines == ["rig2 rig2 1 MPICH"]


def test_ranks_are_spawned_onto_the_allocations_other_node(slurm):
    source = """
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor
        def where():
            return MPI.Get_processor_name()
        if __name__ == "__main__":
            print(MPIPoolExecutor().submit(where).result())
        """
    assert batch(slurm, "-N2 -n2", f"UCX_LOG_LEVEL=error mpjrun -n 1 {slurm.write('pool.py', source)}") == (0, "rig3\n")


def test_from_outside_it_asks_for_the_nodes(slurm):
    result = slurm.run("--queue", "--scheduler", "slurm:main", "-q", "-n", 3, "-nn", 2, "-nt", 2, "app.py")
    assert result.lines == ["rig2 rig2 rig3 2 MPICH"]
    assert "invalid partition" in slurm.run("--queue", "--scheduler", "slurm:none", "true").refusal(125).lower()
    flags = ["--queue", "--scheduler", "slurm:", "-q", "--require", "rig3", "--mem", "600M", "-nt", 2]
    assert slurm.run(*flags, "sh", "-c", "echo $MPJ_HOST $SLURM_MEM_PER_CPU").lines == ["rig3 300"]


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL], ids=lambda signum: signum.name)
def test_the_nodes_are_released_however_it_ends(slurm, signum):
    slurm.env["MPJ_SCHEDULER"] = "slurm:"
    running = slurm.start("--queue", "-n", 5, "strays.py")
    running.read_until("up", 5)
    waiting = slurm.start("--queue", "-n", 5, "true")
    waiting.read_until("Slurm has yet to grant its nodes", stream=waiting.stderr)
    for job in (waiting, running):
        job.send_signal(signum)
        assert job.finish().status in (130, -signal.SIGKILL)


def test_scancel_ends_a_job_that_came_from_outside(slurm):
    job = slurm.start("--queue", "--scheduler", "slurm:", "-n", 2, "-nn", 2, "strays.py")
    job.read_until("up", 2)
    assert slurm.command("scancel", "--name=strays.py").lines == []
    result = job.finish()
    assert result.status in (125, 143), result
