"""What other launchers' flags print, write and pass to ssh, in jobs that run."""

import os

import pytest
from support import loopback

BOTH = ["sh", "-c", "echo out $MPJ_RANK; echo err $MPJ_RANK >&2"]


@pytest.mark.parametrize(
    ("flags", "shown", "files"),
    [
        ("--output-filename 5%", "out 0\nerr 0\n", {"5%/1/rank.0/stdout": "out 0", "5%/1/rank.0/stderr": "err 0"}),
        ("--output-filename log:nojobid,nocopy --merge-stderr-to-stdout", "", {"log/rank.0/stdout": "err 0,out 0"}),
        ("--output file=log,rank", "", {"log.1.0.out": "[0] out 0", "log.1.0.err": "[0] err 0"}),
    ],
)
def test_output_goes_to_open_mpis_files(here, flags, shown, files):
    result = here.run("-n", 1, *flags.split(), *BOTH)
    assert (result.status, result.out + result.err) == (0, shown)
    written = {str(path.relative_to(here.dir)): path.read_text() for path in here.dir.rglob("*") if path.is_file()}
    assert {name: ",".join(sorted(text.splitlines())) for name, text in written.items()} == files


def test_the_map_and_the_bindings_are_shown(here):
    cpu, host = min(os.sched_getaffinity(0)), os.uname().nodename
    flags = ["-ppn", 2, "--display", "map,allocation,bind", "-bind-to", f"user:{cpu}", "--merge-stderr-to-stdout"]
    result = here.run(*flags, "sh", "-c", "test $MPJ_RANK = 1 || grep Cpus_allowed_list /proc/self/status >&2")
    shown = ["Allocation: 2 slots", f"  {host} slots=2", "Map: 2 ranks on 1 host", f"  {host}: ranks 0-1"]
    assert result.out.splitlines() == [*shown, f"Cpus_allowed_list:\t{cpu}"]
    assert result.err.splitlines() == [f"mpjrun: rank 0 is bound to CPU {cpu}", "mpjrun: rank 1 is not bound"]


def test_a_plain_launch_reads_none_of_the_other_launchers_tables(here):
    loaded = here.command("python", "-c", "import sys, mpj.cli.mpjrun; print(*sys.modules)").out.split()
    assert {"asyncio", "mpj.flags.peer_flags", "mpj.launcher.options.peers.settings"}.isdisjoint(loaded)
    assert {"mpj.core.conf", "mpj.flags.mapping", "mpj.launcher.options.placement.to_binding"}.isdisjoint(loaded)


def test_a_core_that_the_node_lacks_is_refused(here):
    assert "names core 9999" in here.run("-n", 1, "--cpu-set", 9999, "true").refusal(2)


def test_ssh_gets_the_port_the_user_and_the_arguments(here):
    here.write("bin/ssh", '#!/bin/sh\necho "$*" >&2; exit 255\n', executable=True)
    here.write("hosts", f"{loopback.HOSTS[0]} port=2222 user=me")
    env = {
        "PATH": f"{here.dir}/bin:{here.env['PATH']}",
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXTRA_ARGS": "-i 'k y'",
    }
    said = here.run("-f", "hosts", "true", env=env).refusal(125)
    assert f"-x -p 2222 -i k y -T -o BatchMode=yes me@{loopback.HOSTS[0]} exec" in said
