"""Searching the queue's database, as the status page does."""

import asyncio

from mpj.scheduler.allocation import Need
from mpj.scheduler.policy.model import QueuedJob
from mpj.scheduler.server.storage.history import History, Search
from mpj.scheduler.server.storage.store import Store


def test_words_find_jobs_and_arrays_are_folded(tmp_path):
    def ended(number, name, state, task=None):
        need = Need(ranks=1, name=name, user="alice", command="fit.py --token s3cret")
        job = QueuedJob(token=str(number), need=need, pool="lab.a", state=state, since=number, submitted=0, task=task)
        return job, None

    def found(*words, **settings):
        rows = asyncio.run(history.ended(Search(words, **settings), 10))
        return [(number, dict(states)) for number, states in rows]

    tasks = [ended(3 + task, "sweep", state, task) for task, state in enumerate(["done", "failed", "done"])]
    store = Store(tmp_path / "queue.db")
    store.add([ended(1, "Étude 100%", "failed"), ended(2, "it's", "done"), *tasks], [])
    history = History(tmp_path / "queue.db")
    assert found("sweep") == found("3") == [(5, {"done": 2, "failed": 1})]
    assert found("failed", "alice") == [(4, {"failed": 1}), (1, {"failed": 1})]
    assert found("étude") == found("%") == [(1, {"failed": 1})]
    assert found("'s") == [(2, {"done": 1})]
    assert found("3_1") == found("failed", array=3) == [(4, {"failed": 1})]
    assert len(found("s3cret")) == 3 and found("s3cret", only_public=True) == []
