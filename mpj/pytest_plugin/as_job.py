"""Run one marked test as a job, and combine its ranks' outcomes into one."""

from typing import Any

import pytest

from mpj.api.run import JobError, call
from mpj.core.ranges import named
from mpj.pytest_plugin import in_rank


def run(item: pytest.Item, options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    invocation = item.config.invocation_params
    args = list(map(str, invocation.args)), str(item.path), in_rank.identity(item)
    try:
        call(in_rank.run, args, {"wdir": invocation.dir, **options}, "pytest")
        return
    except JobError as error:
        text, failed = error.args[0], [rank for rank in error._ranks if rank["failure"]]
    except (TypeError, ValueError) as error:
        text, failed = f"@pytest.mark.mpj: {error}", []
    if (kinds := {rank["exception"] for rank in failed}) == {"Skipped"}:
        pytest.skip(failed[0]["traceback"])
    if kinds == {"XFailed"}:
        pytest.xfail(failed[0]["traceback"])
    groups: dict[str, list[int]] = {}
    for rank in failed:
        if rank["traceback"]:
            groups.setdefault(rank["traceback"], []).append(rank["rank"])
    explanations = [f"{named('rank', ranks)}:\n{traceback}" for traceback, ranks in groups.items()]
    pytest.fail("\n\n".join([text, *explanations]), pytrace=False)
