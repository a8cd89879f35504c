"""The job-wide half of PMI alone: barriers between nodes, what they carry, and service names."""

import pytest
from msgspec.structs import replace

from mpj.core import messages as m
from mpj.launcher.job.exchange import Exchange


@pytest.fixture
def exchange():
    """Ranks 0 and 1 are on node 0, rank 2 on node 1, and rank 3 on node 2."""
    return Exchange([0, 0, 1, 2])


def by_node(sends):
    nodes = {}
    for node, message in sends:
        nodes.setdefault(node, []).append(message)
    return nodes


def enter(exchange, *nodes, name="all", members=None, complete=True):
    """What each node is sent as these nodes enter a barrier."""
    return by_node(send for node in nodes for send in exchange.enter(node, m.BarrierIn(name, members, complete)))


def ended(rank, mpi="finalized"):
    return m.Exited(rank, 0, mpi, 0, False)


def ask(exchange, verb, node=0, **details):
    """The answers, as pairs of node and data."""
    answers = exchange.answer(m.Question(node, 10 + node, m.NameRequest(verb, b"service", **details)))
    assert all(answer.ticket == 10 + answer.node for answer in answers)
    return [(answer.node, answer.data) for answer in answers]


def test_a_barrier_opens_for_every_node_when_the_last_has_entered(exchange):
    assert enter(exchange, 2, 0, 0) == {}
    assert enter(exchange, 1) == {node: [m.BarrierOut("all", 1)] for node in (0, 1, 2)}


def test_a_barrier_can_be_used_again_and_then_has_a_new_serial(exchange):
    enter(exchange, 0, 1, 2)
    assert enter(exchange, 0, 1) == {}
    assert enter(exchange, 2)[0] == [m.BarrierOut("all", 2)]


def test_a_barrier_of_some_ranks_involves_only_their_nodes_and_leaves_others_waiting(exchange):
    enter(exchange, 0, 1)
    assert enter(exchange, 0, 2, name="pair", members=[1, 3]) == {node: [m.BarrierOut("pair", 1)] for node in (0, 2)}
    assert set(enter(exchange, 2)) == {0, 1, 2}


def test_each_node_gets_each_key_once_ahead_of_its_next_barrier(exchange):
    first, second = (b"a", b"1"), (b"b", b"2")
    exchange.put(m.Values([first]))
    assert enter(exchange, 0, name="own", members=[0]) == {0: [m.Values([first]), m.BarrierOut("own", 1)]}
    exchange.put(m.Values([second]))
    sent = enter(exchange, 0, 1, 2)
    assert sent[0] == [m.Values([second]), m.BarrierOut("all", 2)]
    assert sent[1] == sent[2] == [m.Values([first, second]), m.BarrierOut("all", 2)]


def test_many_keys_go_in_several_messages_and_keep_their_order(exchange):
    pairs = [(b"%d" % number, b"") for number in range(10_000)]
    exchange.put(m.Values(pairs))
    *batches, _ = enter(exchange, 0, 1, 2)[1]
    assert len(batches) > 1
    assert [pair for batch in batches for pair in batch.pairs] == pairs


def test_gathered_bytes_keep_each_nodes_together_and_belong_to_one_barrier(exchange):
    for node, name, data in [(1, "all", b"b"), (0, "all", b"a"), (1, "other", b"x"), (1, "all", b"B")]:
        exchange.gather(node, m.Gathered(name, data))
    sent = enter(exchange, 0, 1, 2)
    assert sent[0] == sent[2]
    assert sent[2][0] in (m.Gathered("all", b"bBa"), m.Gathered("all", b"abB"))
    assert enter(exchange, 0, 1, 2)[2] == [m.BarrierOut("all", 2)]


def test_a_node_whose_rank_has_ended_keeps_the_barrier_shut_and_that_rank_is_awaited(exchange):
    assert not exchange.awaits(ended(1))
    assert enter(exchange, 0, complete=False) == enter(exchange, 1, 2) == {}
    assert exchange.awaits(ended(1))
    assert not exchange.awaits(replace(ended(1), excused=True))


def test_a_rank_is_not_awaited_by_a_barrier_of_others(exchange):
    enter(exchange, 0, name="pair", members=[0, 2])
    assert [exchange.awaits(ended(rank)) for rank in (2, 3)] == [True, False]


def test_a_rank_that_never_used_mpi_is_awaited_once_another_has_joined(exchange):
    assert not exchange.awaits(ended(0, "unused"))
    exchange.joined = True
    assert [exchange.awaits(ended(0, mpi)) for mpi in ("unused", "finalized")] == [True, False]


def test_excusing_a_nodes_last_rank_opens_this_barrier_and_later_ones_without_it(exchange):
    enter(exchange, 1, 2)
    assert exchange.excuse(0) == []
    assert set(by_node(exchange.excuse(1))) == {1, 2}
    assert set(enter(exchange, 1, 2)) == {1, 2}


def test_spawned_ranks_are_in_only_the_barriers_that_name_them_and_must_use_mpi():
    exchange = Exchange(node_of_rank := [0])
    node_of_rank.append(1)
    assert set(enter(exchange, 0)) == {0}
    assert exchange.awaits(ended(1, "unused"))
    assert enter(exchange, 0, members=[0, 1]) == {}
    assert set(enter(exchange, 1, members=[0, 1])) == {0, 1}


def test_a_name_is_found_from_its_publishing_to_its_unpublishing_and_cannot_be_taken_twice(exchange):
    assert ask(exchange, "lookup") == ask(exchange, "unpublish") == [(0, None)]
    assert ask(exchange, "publish", port=b"first") == [(0, b"")]
    assert ask(exchange, "publish", port=b"second") == [(0, None)]
    assert ask(exchange, "lookup", node=1) == ask(exchange, "lookup", node=1) == [(1, b"first")]
    assert ask(exchange, "unpublish") == [(0, b"")]
    assert ask(exchange, "lookup") == [(0, None)]


def test_lookups_that_wait_are_answered_with_the_publishing(exchange):
    assert ask(exchange, "lookup", node=1, wait=True) == ask(exchange, "lookup", node=2, wait=True) == []
    assert ask(exchange, "publish", port=b"port") == [(0, b""), (1, b"port"), (2, b"port")]


def test_a_name_that_is_published_once_serves_one_lookup_and_the_next_waits_on(exchange):
    for node in (1, 2):
        ask(exchange, "lookup", node=node, wait=True)
    assert ask(exchange, "publish", port=b"first", once=True) == [(0, b""), (1, b"first")]
    assert ask(exchange, "publish", port=b"second", once=True) == [(0, b""), (2, b"second")]
    assert ask(exchange, "lookup") == [(0, None)]
