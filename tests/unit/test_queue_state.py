"""The scheduler's Queue alone, over a database in memory: how a job goes from state to state."""

import uuid

import pytest

from mpj.core.errors import BROKEN, UserError
from mpj.core.views import Report
from mpj.scheduler.allocation import Need
from mpj.scheduler.policy.model import Node
from mpj.scheduler.server.state.queue import CANCELLED, Queue, UnknownJob, WrongState
from mpj.scheduler.server.storage.store import Store
from mpj.scheduler.settings import Settings, with_pools


class FillingStore(Store):
    full = False

    def save(self, jobs, reports):
        if self.full:
            raise UserError("the disk is full", BROKEN)
        super().save(jobs, reports)


@pytest.fixture
def heard():
    """Each announcement's job number and state."""
    return []


@pytest.fixture
def queue(heard):
    """One node of two CPUs. Whatever the test does, a change is stored before it is announced."""

    def announce(job):
        assert store.by_number(job.number) == job
        heard.append((job.number, job.state))

    queue = Queue(store := FillingStore(":memory:"), Settings(max_time=100), announce)
    queue.nodes["a"] = Node(name="a", cpus=2, state="up")
    return queue


def submit(queue, ranks=2, token=None, **need):
    """A job, after a pass of the policy."""
    draft = queue.draft(token or uuid.uuid4().hex, Need(ranks=ranks, user="ann", **need), detached=False)
    (job,) = queue.submit([(draft, None)])
    queue.decide()
    return job


def finish(queue, job, status, cause="", **more):
    queue.finish(job, job.grant.id, status, cause, **more)
    queue.decide()


@pytest.mark.parametrize(("status", "state"), [(0, "done"), (3, "failed"), (CANCELLED, "failed")])
def test_a_job_waits_runs_and_ends_and_then_is_only_in_the_history(queue, heard, status, state):
    job = submit(queue)
    assert [(share.host, share.ranks) for share in job.shares] == [("a", 2)]
    finish(queue, job, status, report=(report := Report(job_id="1", command="app", status=status, cause=None)))
    assert heard == [(1, "waiting"), (1, "running"), (1, state)]
    assert (queue.jobs, queue.holders) == ({}, {})
    assert (queue.find(1).outcome.status, queue.store.report(1)) == (status, report)


def test_a_job_says_why_it_waits_and_starts_when_there_is_room(queue):
    first, second = submit(queue), submit(queue)
    assert (second.state, "needs 2 CPUs" in queue.reason(second)) == ("waiting", True)
    finish(queue, first, 0)
    assert second.state == "running"


@pytest.mark.parametrize("state", ["unknown", "draining", "down"])
def test_nothing_starts_on_a_node_that_is_not_up(queue, state):
    queue.nodes["a"].state = state
    assert submit(queue).state == "waiting"


def test_a_job_with_no_time_limit_gets_the_clusters(queue):
    assert [submit(queue, 1, time_limit=limit).grant.time_limit for limit in (None, 5)] == [100, 5]


def test_a_repeated_submission_finds_its_first_job_even_after_the_end(queue):
    job = submit(queue, token="same")
    assert submit(queue, token="same") is job
    finish(queue, job, 0)
    assert (submit(queue, token="same").state, queue.jobs) == ("done", {})


@pytest.mark.parametrize(
    ("need", "why"),
    [
        ({"ranks": 3}, "the cluster has 2 CPUs"),
        ({"gpus": 1}, "and 0 GPUs"),
        ({"ranks": 1, "nodes": 2}, "1 rank cannot be spread over 2 nodes"),
        ({"time_limit": 101}, "above the cluster's of 100 s"),
        ({"prefer": ["b"]}, "b, which is not a node"),
    ],
)
def test_a_job_that_could_never_run_is_refused(queue, heard, need, why):
    with pytest.raises(UserError, match=f"could never run: .*{why}"):
        submit(queue, **need)
    assert heard == []


def test_a_large_job_is_taken_while_a_nodes_size_is_unknown(queue):
    queue.nodes["b"] = Node(name="b")
    assert submit(queue, 100).state == "waiting"


def test_a_held_job_is_passed_over_until_it_is_released(queue):
    job = submit(queue, hold=True)
    assert (job.state, "mpjctl release 1" in queue.reason(job)) == ("held", True)
    queue.control(job, "release")
    queue.decide()
    assert job.state == "running"


def test_a_suspended_job_keeps_its_cpus(queue):
    queue.control(job := submit(queue), "suspend")
    assert (job.state, submit(queue).state) == ("suspended", "waiting")
    queue.control(job, "resume")
    assert job.state == "running"


def test_an_order_that_does_not_fit_the_state_is_refused(queue):
    finish(queue, done := submit(queue), 0)
    running, waiting = submit(queue), submit(queue)
    for job, verb in [(running, "hold"), (running, "release"), (waiting, "suspend"), (done, "cancel")]:
        with pytest.raises(WrongState, match=f"cannot {verb} job {job.number}: it is {job.state}"):
            queue.control(job, verb)


@pytest.mark.parametrize("number", [0, 1, 2**64])
def test_an_unknown_number_is_refused(queue, number):
    with pytest.raises(UnknownJob):
        queue.find(number)


def test_a_job_that_has_not_started_is_cancelled_at_once(queue):
    queue.control(job := submit(queue, hold=True), "cancel")
    assert (job.state, job.outcome.status, queue.jobs) == ("cancelled", CANCELLED, {})


@pytest.mark.parametrize(("status", "outcome"), [(137, ("cancelled", CANCELLED)), (0, ("done", 0))])
def test_a_cancelled_job_keeps_its_cpus_until_it_ends_and_may_still_succeed(queue, status, outcome):
    queue.control(job := submit(queue), "cancel")
    after = submit(queue)
    assert (job.state, after.state) == ("running", "waiting")
    finish(queue, job, status)
    assert ((job.state, job.outcome.status), after.state) == (outcome, "running")


def test_a_preempted_job_runs_again_under_a_new_grant_and_news_of_the_old_one_is_ignored(queue, heard):
    queue.stop(job := submit(queue), CANCELLED, "preempted", requeue=True)
    finish(queue, job, 143)
    queue.finish(job, 1, 9, "late")
    assert (job.state, job.grant.id, job.preemptions, job.recall) == ("running", 2, 1, None)


@pytest.mark.parametrize("requeues", [(True, False), (False, True)])
def test_cancelling_wins_over_preemption_in_either_order(queue, requeues):
    job = submit(queue)
    for requeue in requeues:
        queue.stop(job, CANCELLED, "stopped", requeue)
    finish(queue, job, 143)
    assert job.state == "cancelled"


def test_a_preempted_job_that_succeeds_in_time_does_not_run_again(queue):
    queue.stop(job := submit(queue), CANCELLED, "preempted", requeue=True)
    finish(queue, job, 0)
    assert (job.state, job.preemptions) == ("done", 0)


def test_while_the_disk_is_full_nothing_is_announced_or_started_and_afterwards_all_is(queue, heard):
    job = submit(queue, hold=True)
    queue.store.full = True
    with pytest.raises(UserError, match="once it can be stored"):
        queue.control(job, "release")
    queue.decide()
    assert (heard, queue.is_stored(job), queue.reason(job)) == ([(1, "held")], False, "the disk is full")
    queue.store.full = False
    queue.flush()
    queue.decide()
    assert heard[1:] == [(1, "waiting"), (1, "running")]


def test_a_new_queue_over_the_same_store_has_the_same_jobs_and_holders(queue):
    running, waiting, held = submit(queue), submit(queue), submit(queue, hold=True)
    queue.control(running, "cancel")
    again = Queue(queue.store, queue.settings, print)
    assert (list(again.jobs.values()), again.holders) == ([running, waiting, held], {1: running})


def test_new_settings_move_a_job_to_the_pool_that_it_is_redirected_to(queue):
    job = submit(queue, hold=True)
    assert job.pool == "default.ann"
    queue.configure(with_pools(Settings(), 'redirects."default.ann" = "lab.batch"', "pools"))
    assert job.pool == "lab.batch"
