"""Spawn, names, connect and accept, sessions and pools, on whichever MPI library this environment has."""

import re

import pytest
from support.sandbox import OPEN_MPI


@pytest.fixture(autouse=True)
def quiet_ucx(here):
    """After a disconnect, MPICH's UCX may warn of a request that it never freed."""
    here.env["UCX_LOG_LEVEL"] = "error"


FAMILY = """
    import os, sys, time
    from mpi4py import MPI
    world, parent = MPI.COMM_WORLD, MPI.Comm.Get_parent()
    if parent == MPI.COMM_NULL:
        {parents}
    else:
        {children}
    """


def family(parents, children):
    return FAMILY.format(parents=parents, children=children)


def test_spawned_ranks_talk_to_their_parents_and_are_tagged(anywhere):
    source = family(
        "c = world.Spawn(sys.executable, [__file__], 3); print('parent', c.allreduce(10)); c.Disconnect()",
        "print('child', world.rank, world.size, parent.allreduce(1)); parent.Disconnect()",
    )
    lines = anywhere.python(2, source, "-prepend-pattern", "%g.%r ").lines
    assert lines == ["0.0 parent 3", "0.1 parent 3", "1.2 child 0 3 20", "1.3 child 1 3 20", "1.4 child 2 3 20"]


def test_spawn_multiple_takes_a_folder_and_a_host_for_each_program(here, shared_daemons):
    shared_daemons.attach(here)
    here.write("far/note", "")
    source = family(
        "infos = [MPI.Info.Create({'host': '127.0.0.3', 'wdir': os.path.abspath('far')}), MPI.Info.Create()]; "
        "world.Spawn_multiple([sys.executable] * 2, [[__file__, 'a'], [__file__, 'b']], [2, 1], infos).Disconnect()",
        "print(world.rank, world.Get_attr(MPI.APPNUM), sys.argv[1], os.path.basename(os.getcwd()), "
        "os.environ['MPJ_HOST'] if sys.argv[1] == 'a' else '-'); parent.Disconnect()",
    )
    assert here.python(1, source).lines == ["0 0 a far 127.0.0.3", "1 0 a far 127.0.0.3", "2 1 b work -"]


@pytest.mark.skipif(OPEN_MPI, reason="Open MPI does not pass this key on")
def test_the_path_key_finds_the_program(here):
    here.write("tools/worker", "#!/bin/sh\nexec python app.py", executable=True)
    source = family(
        "world.Spawn('worker', [], 1, MPI.Info.Create({'path': os.path.abspath('tools')})).Disconnect()",
        "print('found'); parent.Disconnect()",
    )
    assert here.python(1, source).lines == ["found"]


@pytest.mark.slow
def test_a_spawned_rank_that_raises_ends_the_job(anywhere):
    source = family("world.Spawn(sys.executable, [__file__], 2).barrier()", "1 / world.rank; parent.barrier()")
    result = anywhere.python(1, source)
    assert result.status == 1
    cause = r"mpjrun: rank 1 on \S+ \(rank 0 of those that rank 0 spawned\) raised ZeroDivisionError"
    assert re.match(cause, result.verdict)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("'no-such-program', [], 1", "no-such-program"),
        ("sys.executable, [__file__], 1, MPI.Info.Create({'host': 'elsewhere'})", "elsewhere is not a host of this"),
    ],
)
def test_a_spawn_that_cannot_work_says_why(here, call, said):
    result = here.python(1, family(f"world.Spawn({call})", "pass"))
    assert result.status != 0
    assert re.search(f"mpjrun: rank 0 could not spawn: .*{said}", result.err)


def test_a_spawned_program_that_never_joins_is_a_failure_not_a_hang(here):
    result = here.python(1, family("world.Spawn('true', [], 1)", "pass"))
    assert (result.status, "without calling MPI_Init" in result.verdict) == (1, True)


def test_spawned_ranks_end_with_the_job(anywhere):
    source = family("world.Spawn(sys.executable, [__file__], 2); time.sleep(600)", "print('up'); time.sleep(600)")
    job = anywhere.start("-n", 1, anywhere.write("app.py", source))
    job.read_until("up", 2)
    job.kill()
    anywhere.assert_nothing_left()


def test_a_published_port_joins_two_halves(anywhere):
    source = """
        from mpi4py import MPI
        world, me = MPI.COMM_WORLD, MPI.COMM_SELF
        if world.rank == 0:
            MPI.Publish_name("shop", port := MPI.Open_port())
            world.barrier()
            link = me.Accept(port)
            MPI.Unpublish_name("shop", port)
        else:
            world.barrier()
            link = me.Connect(MPI.Lookup_name("shop"))
        print(world.rank, "met", link.sendrecv(world.rank, 0))
        link.Disconnect()
        world.barrier()
        try:
            MPI.Lookup_name("shop")
        except MPI.Exception:
            print("closed")
        """
    assert anywhere.python(2, source).lines == ["0 met 1", "1 met 0", "closed", "closed"]


def test_sessions_make_communicators_from_groups(anywhere):
    source = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        from array import array
        session = MPI.Session.Init()
        everyone = session.Create_group("mpi://WORLD")
        for tag, group in [("all", everyone), ("ends", everyone.Incl([0, 2]))]:
            if group.rank != MPI.UNDEFINED:
                comm = MPI.Intracomm.Create_from_group(group, tag)
                comm.Allreduce(MPI.IN_PLACE, total := array("i", [everyone.rank + 1]))
                print(tag, total[0])
                comm.Free()
        session.Finalize()
        """
    assert anywhere.python(3, source).lines == ["all 6"] * 3 + ["ends 4"] * 2


@pytest.mark.parametrize("words", [["-n", 1, "-usize", 3], ["-n", 3, "-m", "mpi4py.futures"]], ids=["spawn", "static"])
@pytest.mark.slow
def test_a_pool_of_workers(anywhere, words):
    source = """
        from mpi4py.futures import MPIPoolExecutor
        def square(x): return x * x
        if __name__ == "__main__":
            with MPIPoolExecutor() as pool:
                print(pool.num_workers, sum(pool.map(square, range(10))))
        """
    assert anywhere.run(*words, anywhere.write("app.py", source)).lines == ["2 285"]


def test_the_fork_server_has_no_threads(here):
    source = "import numpy, os\nfrom mpi4py import MPI\nprint(len(os.listdir(f'/proc/{os.getppid()}/task')))"
    result = here.python(2, source, "-v")
    assert (result.out, "forked after importing numpy" in result.err) == ("1\n1\n", True)
