"""`mpj.context` and `mpj.comment`: a rank's place in its job, and its status line."""

import os
import sys
from typing import NamedTuple


class Context(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int
    host: str
    port: int
    job_id: str | None
    conf: str | None
    device: str | None


def context() -> Context:
    """This rank's place. A program that mpjrun did not start is rank 0 of 1, with no job id."""
    get = os.environ.get
    return Context(
        rank=int(get("MPJ_RANK", 0)),
        size=int(get("MPJ_SIZE", 1)),
        local_rank=int(get("MPJ_LOCAL_RANK", 0)),
        local_size=int(get("MPJ_LOCAL_SIZE", 1)),
        host=get("MPJ_HOST", os.uname().nodename),
        port=int(get("MPJ_PORT", 0)),
        job_id=get("MPJ_JOB_ID"),
        conf=get("MPJ_CONF"),
        device=get("MPJ_DEVICE"),
    )


def comment(text: object) -> None:
    """Set this rank's status line, which `mpjctl top` shows. Outside a rank it does nothing."""
    if notes := sys.modules.get("_mpj.rank.hooks.notes"):
        notes.send("comment", str(text)[:200])
