"""Ranks get the caller's soft limits and niceness, however they are started."""

import os
import resource

import pytest
from support import loopback
from support.scheduling import Scheduler

from mpj.host import limits

# glibc sizes a thread's stack by the limit that the process was started with.
SHOW = """
    import ctypes, os, resource
    libc, attributes, size = ctypes.CDLL(None), ctypes.create_string_buffer(256), ctypes.c_size_t()
    libc.pthread_getattr_default_np(attributes), libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    print(size.value // 1024, resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.nice(0))
"""


def shell(stack, files, nicer):
    """A prefix that changes a command's state, and what SHOW then prints."""
    prefix = ["sh", "-c", f'ulimit -Ss {stack}; ulimit -Sn {files}; exec nice -n {nicer} "$@"', "-"]
    return prefix, f"{stack} {files} {min(os.nice(0) + nicer, 19)}"


def test_limits_and_niceness_reach_the_ranks(anywhere):
    prefix, shown = shell(4000, 500, 2)
    anywhere.prefix = [*anywhere.prefix, *prefix]
    assert anywhere.python(2, SHOW).lines == [shown] * 2


@pytest.mark.slow
def test_a_detached_job_keeps_the_state_that_it_was_submitted_with(here):
    with Scheduler(here) as queue:
        here.prefix, shown = shell(4000, 500, 2)
        number = queue.detach(here.write("app.py", SHOW))
        assert queue.ctl("logs", "-f", number).lines == [shown]


@pytest.mark.slow
def test_a_node_with_a_lower_hard_limit_runs_the_job_and_says_so(here):
    loopback.use_stand_in_ssh(here)
    here.write("low/ssh", f'#!/bin/sh\nulimit -n 400; exec {here.home}/ssh "$@"', executable=True)
    here.env["PATH"] = f"{here.dir}/low:{here.env['PATH']}"
    here.prefix, _ = shell(4000, 500, 0)
    result = here.run("-n", 1, "sh", "-c", "ulimit -n")
    assert (result.status, result.out) == (0, "400\n")
    assert f"on {loopback.HOSTS[0]}: ranks get ulimit -n 400 (not 500)" in result.err


@pytest.mark.slow
def test_a_daemons_template_serves_only_jobs_with_its_limits(here, shared_daemons):
    shared_daemons.attach(here)
    for state in [(4000, 500, 2), (4000, 500, 2), (6000, 600, 0)]:
        here.prefix, shown = shell(*state)
        assert here.python(1, SHOW).lines == [shown]


@pytest.mark.slow
def test_each_call_of_run_gets_the_callers_state_at_that_time(here):
    source = """
        import mpj, os, resource
        def state():
            return resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.nice(0), os.sched_getaffinity(0)
        for files in (500, 600):
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, 600))
            print(mpj.run(state, n=1) == [state()])
            os.nice(1), os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    """
    assert here.command("python", here.write("app.py", source)).lines == ["True"] * 2


def test_a_limit_above_the_hard_one_is_lowered_and_named():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = {"NOFILE": resource.RLIM_INFINITY, "CORE": 0, "OF_A_LATER_VERSION": 1}
    assert limits.capped(wanted) == {"NOFILE": hard, "CORE": 0}
    assert limits.shortfalls(wanted) == [f"ulimit -n {hard} (not unlimited)"]
