"""Put a queued job's number and a task's index into its variables and the names of its files."""

import contextlib
import os
import re

from msgspec.structs import replace

from mpj.launcher.request import Request
from mpj.scheduler.allocation import Grant


def filled_in(request: Request, grant: Grant) -> Request:
    def fill(text: str) -> str:
        """Beside `%a`, `%j` is the id that the array's submission printed. Alone it must tell the tasks apart."""
        number = grant.array if grant.array and "%a" in re.findall("%.", text) else request.number
        values = {"%j": str(number or "%j"), "%a": str(grant.task or 0)}
        return re.sub("%.", lambda found: values.get(found[0], found[0]), text)

    spec, display = request.spec, request.display
    task = {} if grant.task is None else {"MPJ_TASK_ID": str(grant.task)}
    if task and spec.batch and spec.batch.slurm_name is not None:
        task |= {"SLURM_ARRAY_JOB_ID": str(grant.array), "SLURM_ARRAY_TASK_ID": str(grant.task)}
    sections = [replace(section, env=section.env | task) for section in spec.sections]
    if (fetch := spec.fetch) and not os.path.isdir(fetch):  # the submission has made it only as far as its pattern
        known, fetch = os.path.dirname(re.split("%[ja]", fetch)[0]), fill(fetch)
        if fetch != spec.fetch and os.path.isdir(known):
            with contextlib.suppress(OSError):  # then the nodes keep the files
                os.makedirs(fetch, exist_ok=True)
    return replace(
        request,
        spec=replace(spec, sections=sections, fetch=fetch, profile=spec.profile and fill(spec.profile)),
        report=request.report and fill(request.report),
        display=replace(
            display,
            prefix=fill(display.prefix),
            patterns={stream: fill(pattern) for stream, pattern in display.patterns.items()},
            folder=display.folder and fill(display.folder),
        ),
    )
