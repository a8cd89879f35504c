"""mpjrun behind a link named mpiexec, where it does as the other launchers do."""

import signal
import subprocess

import pytest
from support.sandbox import BIN, LIMIT, OPEN_MPI

only_mpich = pytest.mark.skipif(OPEN_MPI, reason="an Open MPI singleton starts a server of its own")
HANDLES_INT = """
    import os, signal, time
    signal.signal(signal.SIGINT, lambda *_: os.write(1, b"handled\\n"))  # the signal may come inside `print`
    print("up")
    while not os.path.exists("stop"):
        time.sleep(0.01)
"""
POOL = """
    import os, sys
    from mpi4py.futures import MPIPoolExecutor
    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            print(list(pool.map(abs, [-1, -2])), flush=True)
            {}
"""


@pytest.fixture
def linked(here):
    (here.home / "mpiexec").symlink_to(BIN / "mpjrun")
    here.env["PATH"] = f"{here.home}:{here.env['PATH']}"
    return here


def test_ranks_that_handle_sigint_live_on(linked):
    job = linked.spawn("mpiexec", "--grace", 0.01, "-n", 2, linked.write("app.py", HANDLES_INT))
    job.read_until("up", 2)
    job.send_signal(signal.SIGINT)
    job.read_until("handled", 2)
    assert linked.run("-n", 1, "true").status == 0  # which takes longer than the grace
    linked.write("stop", "")
    assert job.finish().lines == ["handled", "handled", "up", "up"]


def test_a_second_sigint_ends_them(linked):
    job = linked.spawn("mpiexec", "-n", 2, linked.write("app.py", HANDLES_INT))
    job.read_until("up", 2)
    job.send_signal(signal.SIGINT)
    job.read_until("handled", 2)
    job.send_signal(signal.SIGINT)
    result = job.finish()
    assert (result.status, result.verdict) == (130, "mpjrun: interrupted by SIGINT; stopped 2 ranks")


def test_sigint_that_a_rank_does_not_handle_is_an_interrupt(linked):
    job = linked.spawn("mpiexec", "-n", 2, "python", "-c", "import time; print('up'); time.sleep(99)")
    job.read_until("up", 2)
    job.send_signal(signal.SIGINT)
    result = job.finish()
    assert (result.status, result.err) == (130, "mpjrun: interrupted by SIGINT; stopped 2 ranks\n")


@pytest.mark.parametrize("route", ["here", pytest.param("daemons", marks=pytest.mark.slow)])
def test_signals_that_were_ignored_stay_ignored(linked, request, route):
    request.getfixturevalue(route)
    wait = "grep SigIgn /proc/$$/status; until [ -e stop ]; do sleep 0.01; done"
    python = "import signal; print(signal.getsignal(signal.SIGINT).name, signal.getsignal(signal.SIGTERM).name)"
    command = ["mpiexec", *linked.flags, "-n", 1, "sh", "-c", wait, ":", "-n", 1, "python", "-c", python]
    job = linked.spawn("sh", "-c", 'trap "" HUP INT QUIT TERM USR1; exec "$@"', "sh", *command)
    (mask,) = job.read_until(r"SigIgn:\s+(\w+)\n")
    ignored = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM]
    assert [signum for signum in range(1, 32) if int(mask, 16) >> signum - 1 & 1] == ignored
    for signum in ignored:
        job.send_signal(signum)
    linked.write("stop", "")
    assert "SIG_IGN SIG_IGN" in job.finish().lines


@pytest.mark.parametrize(
    ("name", "first_line", "executable", "expected"),
    [
        ("mpiexec", "#!/usr/bin/env python3.99", True, "other"),
        ("mpiexec", "#!/usr/bin/env python3.99", False, "plain"),
        ("mpjrun", "#!/usr/bin/env python3.99", True, "plain"),
        ("mpjrun", "#!/usr/bin/env -S runner run --script", True, "run --script"),
        ("mpjrun", "#!/usr/bin/env -S python -O", True, "optimized"),
        ("mpjrun", "#!/usr/env/bin python", True, "plain"),
        ("mpjrun", "#!/usr/bin/env -S mpjrun -n 2", True, "plain"),
    ],
)
def test_when_a_shebang_is_obeyed(linked, name, first_line, executable, expected):
    linked.write("../home/python3.99", '#!/bin/sh\n[ "$2" = keeper ] && exit 1; echo other', executable=True)
    linked.write("../home/runner", "#!/bin/sh\necho $1 $2", executable=True)
    linked.write("app.py", f"{first_line}\nprint('plain' if __debug__ else 'optimized')", executable)
    assert linked.command(name, "-n", 1, "app.py").lines == [expected]


@only_mpich
def test_a_singleton_spawns_through_the_link(linked):
    assert linked.command("python", linked.write("app.py", POOL.format(""))).lines == ["[1, 2]"]


@only_mpich
@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "status", "verdict"),
    [
        ("pool.submit(os._exit, 3).result()", -signal.SIGTERM, "exited with status 3"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "has ended without calling MPI_Finalize; stopped 2 other ranks"),
    ],
)
def test_a_singleton_and_its_workers_end_together(linked, step, status, verdict):
    result = linked.command("python", linked.write("app.py", POOL.format(step)))
    assert (result.status, result.out) == (status, "[1, 2]\n")
    assert verdict in result.verdict


def test_pmi_args_reaches_only_the_process_that_has_run_it(linked):
    other = linked.spawn("sleep", LIMIT)
    assert "is for MPICH itself" in linked.command("mpiexec", "-pmi_args", 1, "a", "b", other.pid).refusal(2)
    assert other.poll() is None
    other.kill()
    other.wait(LIMIT)


@pytest.fixture(scope="module")
def printer(tmp_path_factory):
    """A C program that prints a line, then 100,000 bytes of every value, then a line, and crashes."""
    source = """#include <stdio.h>\n#include <stdlib.h>
        int main(void) { puts("first"); for (int i = 0; i < 100000; i++) putchar(i); puts("last"); abort(); }"""
    path = tmp_path_factory.mktemp("c") / "printer"
    subprocess.run(["cc", "-xc", "-", "-o", path], input=source.encode(), check=True, timeout=LIMIT)
    return path


@pytest.mark.parametrize(
    "command",
    [
        ["mpjrun", "-n", 1, "./app"],
        ["mpjrun", "-n", 1, "sh", "-c", "cd .; exec ./app"],
        ["mpiexec", "-n", 1, "./wrapper"],
    ],
)
def test_what_c_has_printed_survives_a_crash(linked, printer, command):
    (linked.dir / "app").symlink_to(printer)
    linked.write("wrapper", "#!/bin/sh\nexec ./app", executable=True)
    result = linked.command(*command)
    assert (result.status, result.stdout) == (134, b"first\n" + bytes(i % 256 for i in range(100_000)) + b"last\n")


def test_what_an_extension_has_printed_survives_too(here):
    result = here.python(2, "import ctypes, os; ctypes.CDLL(None).puts(b'from C'); os.abort()")
    assert (result.status, result.out) == (134, "from C\nfrom C\n")


def test_the_systems_tools_see_no_terminal(linked):
    assert linked.command("mpiexec", "-n", 1, "sh", "-c", "/bin/sh -c 'test -t 1 || echo pipe'").lines == ["pipe"]
