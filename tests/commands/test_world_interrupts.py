"""What an interrupted or failed call of `mpj.World` leaves for the next: no interrupt, and no message."""

import pytest
from support.loopback import HOSTS

MODES = ["process", "thread"]
PRELUDE = """
import os, random, signal, threading, time, mpj, mpj.api.world
def comm():
    from mpi4py import MPI
    return MPI.COMM_WORLD
def interrupted(seconds, step):
    try:
        threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            step()
    except KeyboardInterrupt as error:
        assert not error.args, error
def failure(world, call):
    try:
        world.run(call)
    except mpj.JobError as error:
        return str(error)
"""


def lines_of(sandbox, source, note=""):
    sandbox.write("prelude.py", PRELUDE)
    script = sandbox.write("caller.py", "\n        exec(open('prelude.py').read())" + source)
    result = sandbox.command("python", script)
    assert (result.status, result.err) == (0, note), result.err
    return result.out.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("relayed", [False, True])
def test_an_interrupt_at_any_moment_belongs_to_one_call(here, request, mode, relayed):
    options = {"mode": mode}
    if relayed:
        daemons = request.getfixturevalue("shared_daemons")
        daemons.attach(here)
        options |= {"hosts": ",".join(HOSTS[:2]), "dport": daemons.port}
    source = f"""
        mpj.api.world._SHORT_CALL_SECONDS = 0  # so that signals meet every step of a call
        with mpj.World(n=2, **{options}) as world:
            for data in [b"", bytes(4 << 20)] * 8:
                interrupted(random.random() / 50, lambda: world.run(lambda x: x, data))
                assert world.run(lambda: time.sleep(0.01) or 7) == [7, 7]
                interrupted(random.random() / 200, lambda: world.run(lambda x: time.sleep(600), data))
        print("ok")
        """
    assert lines_of(here, source) == ["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_an_interrupt_spoils_neither_short_collectives_nor_what_a_cell_displays(here, mode):
    source = f"""
        with mpj.World(n=2, mode={mode!r}) as world:
            for _ in range(20):
                interrupted(random.random() / 50, lambda: world.run(lambda: comm().allreduce(1)))
            mpj.api.world._SHORT_CALL_SECONDS = 0
            cell = ["%%mpj\\n", "while True: display('x' * 2_000_000)\\n"]
            for _ in range(10):
                interrupted(random.random() / 20, lambda: world._ranks.run_cell("Cell", cell, len))
            print(world.run(lambda: comm().allreduce(1)))
        """
    assert lines_of(here, source) == ["[2, 2]"]


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_calls_messages_do_not_reach_the_next(here, mode):
    source = f"""
        def exchange(text, fail):
            if comm().rank == 0:
                return comm().send(text, 1)
            return 1 / 0 if fail else comm().recv(source=0)
        with mpj.World(n=2, mode={mode!r}) as world:
            assert failure(world, lambda: exchange("old", True))
            print(world.run(exchange, "new", False))
        """
    note = "mpjrun: the call failed, so rank 1 dropped 1 message that it had not received\n"
    assert lines_of(here, source, note) == ["[None, 'new']"]


@pytest.mark.slow
@pytest.mark.parametrize(("call", "failing"), [("bcast(1)", 1), ("gather(1)", 0), ("reduce(1)", 0)])
def test_a_collective_that_only_some_ranks_made_ends_the_world(here, call, failing):
    source = f"""
        world = mpj.World(n=2)
        world.run(lambda: comm().allreduce(1))
        print(failure(world, lambda: 1 / 0 if comm().rank == {failing} else comm().{call}).splitlines()[0])
        print(world)
        """
    said, shown = lines_of(here, source)
    assert "raised ZeroDivisionError, with a collective that only some ranks had made" in said
    assert shown == "<mpj.World n=2, ended>"
