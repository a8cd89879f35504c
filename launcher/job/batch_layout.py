"""Turn a batch job, which has asked for ranks, into what runs: one process on each node that it was granted."""

import os
import re
from collections import Counter

from msgspec.structs import replace

from mpj.core.placement import Placement
from mpj.core.spec import Batch, Section, Share
from mpj.launcher.request import Request


def placed(request: Request) -> Request:
    """`request` has been placed on its grant as an ordinary job."""
    spec, batch = request.spec, request.spec.batch
    assert batch
    ranks = Counter(map(request.placement.host, range(spec.size)))  # another manager may have granted more slots
    shares = [spec.shares[host.lower()] for host in ranks]
    slots = [Share(one.host, ranks[one.host] * batch.tasks_per_rank, one.cpus, one.gpus) for one in shares]
    slots[0] = replace(slots[0], gpus=None)  # there a step inherits the script's, which may choose among them
    sections = [replace(spec.sections[0], size=1)]
    if others := len(slots) - 1:
        from mpj.net import key

        sections.append(Section(size=others, argv=["(step server)"], wdir="/"))
        batch = replace(batch, key=key.generate().decode())
    environ = spec.environ
    if batch.slurm_name is not None and request.route.launcher != "slurm":
        environ = {name: value for name, value in environ.items() if not re.match("SLURMD?_(?!CONF)", name)}
        environ |= _slurm_variables(request, slots, batch)
    cpus = (spec.cpus_per_rank or 0) // batch.tasks_per_rank or None
    batch = replace(batch, slots=slots)

    def one_file(pattern: str) -> str:
        """A step server's errors go where the script's do."""
        return re.sub("%.", lambda found: {"%r": "0", "%h": slots[0].host}.get(found[0], found[0]), pattern)

    return replace(
        request,
        spec=replace(spec, sections=sections, batch=batch, environ=environ, cpus_per_rank=cpus, gpus_per_rank=None),
        placement=Placement.of((share.host, 0) for share in slots),
        display=replace(
            request.display, patterns={fd: one_file(text) for fd, text in request.display.patterns.items()}
        ),
    )


def _slurm_variables(request: Request, slots: list[Share], batch: Batch) -> dict[str, str]:
    """The list of nodes is left out, since by it programs decide to call srun. An array's are set with MPJ_TASK_ID."""
    tasks = sum(share.ranks for share in slots)
    values: dict[str, object] = {
        **dict.fromkeys(["JOB_ID", "JOBID"], request.label),
        **dict.fromkeys(["NTASKS", "NPROCS"], tasks),
        **dict.fromkeys(["JOB_NUM_NODES", "NNODES"], len(slots)),
        "JOB_NAME": batch.slurm_name or os.path.basename(request.spec.sections[0].argv[0]),
        "SUBMIT_DIR": request.spec.cwd,
        "NTASKS_PER_NODE": max(share.ranks for share in slots),
        "CPUS_PER_TASK": (request.spec.cpus_per_rank or 1) // batch.tasks_per_rank,
        "CPUS_ON_NODE": slots[0].cpus,
        "RESTART_COUNT": request.attempt or None,
    }
    # Given the first, Open MPI's own mpirun looks for Slurm. Given the others, Lightning starts no processes itself.
    risky = {"JOBID", "NTASKS_PER_NODE", *["NTASKS"] * (tasks == 1)}.difference(batch.slurm_variables)
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None and name not in risky}
