"""What is decided for YARN before any Java runs: flags, the sizes of containers, and the wording of diagnostics."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mpj.core.errors import UserError
from mpj.launcher.options import command_line
from mpj.scheduler.allocation import Need
from mpj.scheduler.allocators.yarn import diagnostics, sizing
from mpj.scheduler.allocators.yarn.sizing import Size

NODES = [Size(8192, 4)] * 3
IDLE = sizing.Cluster("default", Size(8192, 4), True, NODES, NODES)


def loads(cluster=IDLE, **need):
    return [container.ranks for container in sizing.divide(Need(**need), cluster)]


def test_the_fewest_containers_that_can_start_now():
    assert loads(ranks=8) == [4, 4]
    assert loads(ranks=5, cpus=2) == [2, 2, 1]
    assert loads(IDLE._replace(free=[Size(2048, 2)] * 3), ranks=6) == [2, 2, 2]
    assert loads(IDLE._replace(free=[Size(0, 0)] * 3), ranks=6) == [3, 3]
    assert loads(ranks=7, nodes=3) == [3, 2, 2]


def test_cores_limit_a_job_only_where_yarn_counts_them():
    assert sum(loads(IDLE._replace(counts_cores=False), ranks=20)) == 20
    with pytest.raises(UserError, match=r"never run .* 20 cores .* 3 nodes with 24.0 GiB and 12 cores"):
        loads(ranks=20)


def test_memory_that_nobody_asked_for_is_no_reason_to_refuse():
    (container,) = sizing.divide(Need(ranks=4, nodes=1), IDLE._replace(largest=Size(2048, 4)))
    assert container.size == (2048, 4)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(0, 9000), st.lists(st.integers(1, 16), max_size=6))
def test_a_job_is_refused_only_if_its_ranks_do_not_fit_one_by_one(ranks, cpus, memory, gigabytes):
    assume(memory)
    nodes = [Size(count * 1024, 8) for count in gigabytes]
    room = sum(min(node.memory // memory, node.cores // cpus) for node in nodes) * (cpus <= 4 and memory <= 8192)
    cluster = IDLE._replace(nodes=nodes, free=nodes)
    if ranks > room:
        with pytest.raises(UserError, match="can never run"):
            loads(cluster, ranks=ranks, cpus=cpus, memory=memory << 20)
    else:
        assert sum(loads(cluster, ranks=ranks, cpus=cpus, memory=memory << 20)) == ranks


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-yarn -np 4", "--scheduler yarn: -ppn 1"),
        ("-yarnQueue lab -yarn -appName x", "--scheduler yarn:lab -ppn 1 --name x"),
        ("-yarn -containerMem 2048 -containerCores 2", "--scheduler yarn: -ppn 1 --mem 2G -nt 2"),
        ("-yarn -np 6 -nn 3 -containerMem 2048 -containerCores 4", "--scheduler yarn: --mem 1G -nt 2"),
        ("--queue --scheduler yarn:lab -ppn 2 -containerCores 2", "--scheduler yarn:lab -ppn 2 -nt 1"),
    ],
)
def test_mpj_express_flags(theirs, ours):
    def meaning(words):
        flags = command_line.parse([*words.split(), "app.py"]).flags
        return flags.queue, flags.scheduler, flags.per_host, flags.memory, flags.cpus_per_rank, flags.name

    assert meaning(theirs) == meaning(f"--queue {ours}")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("-containerMem 512", "need -yarn"),
        ("-yarn --scheduler slurm:", "contradict"),
        ("-yarn -containerMem 512 --mem 1G", "only one of each"),
        ("-yarn -ppn 2 -containerCores 3", "evenly by 2 ranks"),
        ("-yarn -amMem 512", "no container and no HDFS"),
    ],
)
def test_mpj_express_flags_that_are_refused(words, why):
    with pytest.raises(UserError, match=why):
        command_line.parse([*words.split(), "app.py"])


def test_long_diagnostics_keep_their_start_and_their_end():
    said = "[2030-01-01 00:00:00.000]first\n" + "".join(f"line {n}\n\tat a.b.C.d(C.java:1)\n" for n in range(500))
    status, what, _ = diagnostics.loss("container_1", "node", 1, said + "python: not found\n")
    assert what.startswith("container_1 on node ended with status 1: first; line 0; line 1")
    assert (status, what.endswith("line 499; python: not found"), len(what) < 700) == (125, True, True)
