"""Parsers for `--array` and `--after`. Each takes text, and raises ValueError with a message for the user."""

import re
from typing import NamedTuple

from mpj.core.hosts import number, quoted
from mpj.core.job_ids import Selection
from mpj.core.limits import MAX_TASKS

_MAX_DEPENDENCIES = 10_000


class Tasks(NamedTuple):
    indices: list[int]
    at_once: int  # 0 is no limit


def tasks(text: str) -> Tasks:
    """Such as `1-200`, `0-30:5%2` or `1,4,7-9`."""
    runs, percent, at_once = text.strip().partition("%")
    indices: set[int] = set()
    count = 0
    for part in runs.split(","):
        if not (found := re.fullmatch(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", part.strip())):
            raise ValueError(f"expected indices such as 1-200, 0-30:5, 1,4,7 or 1-200%8; not {quoted(text)}")
        first, last = (number(word, "the index", 0, 2**31 - 1) for word in (found[1], found[2] or found[1]))
        if not (run := range(first, last + 1, number(found[3] or "1", "the step", 1, 2**31 - 1))):
            raise ValueError(f"{part} runs backwards")
        if (count := count + len(run)) > MAX_TASKS:
            raise ValueError(f"an array has a limit of {MAX_TASKS:,} tasks; submit several")
        indices.update(run)
    return Tasks(sorted(indices), number(at_once, "the number at once", 1, 2**31 - 1) if percent else 0)


def jobs(text: str) -> list[str]:
    """Such as `7,9_3` or `7-9`. A blank is refused, since it is what a failed submission leaves in a variable."""
    ids: list[str] = []
    for word in text.split(","):
        first, last, array = Selection.parse(word.strip())
        if len(ids) + last - first >= _MAX_DEPENDENCIES:
            raise ValueError(f"a job has a limit of {_MAX_DEPENDENCIES:,} dependencies; an array counts as one")
        ids += (str(Selection(each, each, array)) for each in range(first, last + 1))
    return ids
