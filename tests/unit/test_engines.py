"""The two engines alone: messages in, and messages or actions out."""

import signal
from types import SimpleNamespace

import pytest

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.core.spec import JobSpec, Section
from mpj.daemon.shepherd.engine import EndJob, NodeEngine, SignalRanks, StartRank
from mpj.launcher.job.engine import JobEngine
from mpj.launcher.job.feature import Feature


class TwoNodes:
    def __init__(self):
        self.names, self.ranks, self.of_rank = ["a", "b"], [[0], [1]], [0, 1]
        self.sent = []

    def send(self, node, message):
        self.sent.append((node, message))

    def locate(self, node, text):
        return text


def job_after(messages, *features):
    nodes = TwoNodes()
    spec = JobSpec(sections=[Section(size=2, argv=["app"], wdir="/")], environ={}, cwd="/", python="", umask=0)
    engine = JobEngine(spec, nodes, 0)
    engine.features = features
    for node, message in messages:
        engine.receive(node, message, 0)
        engine.advance(0)
    return engine, nodes.sent


READY = [(0, m.Ready("", {"A": "1"})), (1, m.Ready("", {"B": "2"}))]


def test_no_rank_starts_until_every_node_is_ready():
    assert job_after(READY[:1])[1] == []
    assert job_after(READY)[1] == [(node, m.Go(0, {"A": "1", "B": "2"})) for node in (0, 1)]


def test_a_feature_can_keep_the_ranks_from_starting():
    class NoRoom(Feature):
        def before_ranks(self, ranks):
            raise UserError("no room", 125)

    engine, sent = job_after(READY, NoRoom())
    assert (engine.state.status, [message for _, message in sent]) == (125, [m.Signal("SIGTERM")] * 2)


@pytest.mark.parametrize("keeps", [False, True])
def test_a_feature_can_keep_a_message_from_the_engine(keeps):
    class Watcher(Feature):
        def on_message(self, node, message):
            return keeps

    engine, _ = job_after([(0, m.Done()), (1, m.Done())], Watcher())
    assert engine.is_over != keeps


def node_of(size):
    return NodeEngine(SimpleNamespace(number=0, first=0, processes=size, ranks=list(range(size))))


def test_a_node_starts_only_a_few_ranks_ahead_of_its_keeper_and_none_while_suspended():
    node = node_of(100)
    started = node.go(m.Go())
    assert [action.local_rank for action in started] == list(range(16))
    assert [action.local_rank for action in node.rank_started()] == [16]
    assert node.signal(signal.SIGSTOP) == [SignalRanks(signal.SIGSTOP)]
    assert node.rank_started() == []
    assert [type(action) for action in node.signal(signal.SIGCONT)] == [SignalRanks, StartRank]


def test_ranks_that_have_not_started_are_reported_as_ended_by_the_signal():
    node = node_of(18)
    node.go(m.Go())
    *ended, last = node.signal(signal.SIGTERM)
    assert {(event.rank, event.code) for event in ended} == {(16, -15), (17, -15)}
    assert (last, node.rank_started()) == (SignalRanks(signal.SIGTERM), [])


def test_a_node_with_no_rank_yet_just_ends():
    assert [type(action) for action in node_of(2).signal(signal.SIGINT)] == [EndJob]
