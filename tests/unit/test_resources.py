"""Sizes, the scheduler's settings and drains, and how the queue hands out CPUs and memory. No job runs."""

import uuid

import pytest

from mpj.core import units
from mpj.core.errors import UserError
from mpj.scheduler.allocation import Need
from mpj.scheduler.allocators.drmaa_holder import _native_specification
from mpj.scheduler.policy.model import Node
from mpj.scheduler.server.state.drains import Drain, Drains
from mpj.scheduler.server.state.queue import Queue
from mpj.scheduler.server.storage.store import Store
from mpj.scheduler.settings import Settings, load_main

G = 1 << 30


@pytest.fixture
def queue():
    queue = Queue(Store(":memory:"), Settings(), lambda _: None)
    queue.nodes = {name: Node(name=name, cpus=4, memory=size * G, state="up") for name, size in [("a", 4), ("b", 8)]}
    return queue


def submit(queue, ranks=1, **need):
    (job,) = queue.submit([(queue.draft(uuid.uuid4().hex, Need(ranks=ranks, user="ann", **need), False), None)])
    queue.decide()
    return job


def test_sizes_are_read_as_slurm_reads_them():
    assert {units.parse_size(text) for text in ["1536", "1536M", "1.5g", "1.5GiB", " 1536 MB", "1572864K"]} == {1.5 * G}
    for text in ["", "0", "-1G", "2X", "1e3", "nan", "G", "1K", "9" * 5000, "68719476736", "٣G"]:
        with pytest.raises(ValueError, match="size"):
            units.parse_size(text)


def test_jobs_on_a_node_get_different_cpus_and_a_freed_one_is_used_again(queue):
    jobs = [submit(queue, ranks, require=("a",)) for ranks in (1, 2, 1)]
    assert [job.shares[0].cpu_ids for job in jobs] == ["0", "1-2", "3"]
    for job in jobs[::2]:
        queue.finish(job, 1, 0, "")
    assert submit(queue, cpus=2, require=("a",)).shares[0].cpu_ids == "0,3"


def test_a_node_that_is_said_to_have_more_cpus_than_it_has_is_loaded_evenly(queue):
    queue.nodes = {"a": Node(name="a", cpus=8, cores=2, state="up")}
    assert [submit(queue, ranks).shares[0].cpu_ids for ranks in (1, 1, 1, 3, 1)] == ["0", "1", "0", "0-1", "1"]


def test_memory_decides_where_ranks_go_and_how_long_they_wait(queue):
    wide = submit(queue, 3, memory=3 * G)
    assert {share.host: share.memory for share in wide.shares} == {"a": 3 * G, "b": 6 * G}
    assert queue.reason(submit(queue, memory=3 * G)) == "it is next, and needs 1 CPU and 3.0 GiB"


@pytest.mark.parametrize(
    ("need", "said"),
    [
        ({"memory": 9 * G}, "1 rank of 1 CPU and 9.0 GiB, .* the most memory on one is 8.0 GiB"),
        ({"ranks": 5, "require": ("a",)}, "the nodes that it may use have 4 CPUs"),
        ({"require": ("c",)}, "requires c, which is not a node"),
        ({"avoid": ("c",)}, "excludes c, which is not a node"),
        ({"require": ("a",), "avoid": ("a",)}, "leaves it no node"),
    ],
)
def test_what_could_never_run_is_refused(queue, need, said):
    with pytest.raises(UserError, match=said):
        submit(queue, **need)


def test_excluded_nodes_do_not_count_as_refusals(queue):
    queue.nodes |= {f"n{index}": Node(name=f"n{index}", cpus=1, state="up") for index in range(9)}
    job = submit(queue, avoid=tuple(f"n{index}" for index in range(9)))
    queue.finish(job, 1, 127, "no interpreter", refused_by="a")
    queue.decide()
    assert (job.state, job.hosts) == ("running", ["b"])


def test_drains_are_stored_whole_or_not_at_all(tmp_path):
    drains, drain = Drains(path := tmp_path / "drains.json"), Drain("ann", "new disk", 1)
    drains.drain(["a"], "ab", drain)
    with pytest.raises(UserError, match="c is not a node"):
        drains.drain(["b", "c"], "ab", drain)
    assert Drains(path).by_node == drains.by_node == {"a": drain}
    drains.undrain(["a"], "b", "bob")  # it has left the settings
    assert Drains(path).by_node == {}
    path.write_text('{"version": 2, "nodes": {}}')
    with pytest.raises(UserError, match=r"drains\.json is damaged, or from a later release"):
        Drains(path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "groups.lab.pools.x.mode = 'fare'",
            'groups.lab.pools.x.mode must be "deadline", "fair" or "fifo", not "fare"',
        ),
        ("groups.lab.pools.x.wieght = 2", "groups.lab.pools.x has no setting 'wieght'; did you mean weight? The"),
        ("groups.lab.batch.max = 2", "groups.lab has no setting 'batch'; the settings are min, max, weight"),
        ("groups.lab.max = -1", "groups.lab.max must be a whole number from 0 up to 1,000,000,000, not -1"),
        ("groups.a.pools.'b.c'.preemptable = 'no'", 'groups.a.pools."b.c".preemptable must be true or false'),
        ("nodes = [{hosts = 'a'}, {hosts = 'b', cpus = '4'}]", "nodes (entry 2).cpus must be a whole number"),
        ("nodes = [{cpus = 4}]", "nodes (entry 1) needs `hosts`"),
        ("[nodes]\nhosts = 'a'", "nodes must be a list of tables, each under [[nodes]], not a table"),
        ("nodes = [{hosts = 'a', memory = 'lots'}]", "the memory of the nodes 'a': expected a size"),
        ("redirects.a = 3", "redirects.a must be text in quotes, or a table, not 3"),
        ("lease = nan", "lease must be a number from 0.5"),
        ("version = 2", "version must be 1, not 2"),
    ],
)
def test_a_bad_setting_is_named_in_full_with_what_it_may_be(tmp_path, text, said):
    (path := tmp_path / "s.toml").write_text(text)
    with pytest.raises(UserError) as caught:
        load_main(str(path))
    assert caught.value.message.startswith(f"{path}: {said}")


def test_a_sites_drmaa_is_asked_for_the_memory(monkeypatch):
    need = Need(ranks=4, cpus=2, memory=G)
    assert _native_specification("SLURM 22", need).endswith(" --mem-per-cpu=512")
    assert _native_specification("PBS Pro", need) == "-l select=4:ncpus=2:mem=1024mb"
    monkeypatch.setenv("MPJ_DRMAA_NATIVE", "-n {slots}")
    with pytest.raises(SystemExit, match="--mem"):
        _native_specification("any", need)
