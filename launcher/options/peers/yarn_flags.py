"""Translate MPJ Express's flags for YARN into mpjrun's own."""

import math
import os

from mpj.core.errors import UserError
from mpj.flags.table import Options


def translated(flags: Options, ranks: int) -> list[str]:
    """As in MPJ Express a container holds one rank, unless -ppn or -nn puts more in it."""
    words = []
    if flags.yarn or flags.yarn_queue:
        if flags.scheduler and not flags.scheduler.startswith("yarn:"):
            raise UserError(f"-yarn and --scheduler {flags.scheduler} contradict each other")
        words = [
            "--queue",
            f"--scheduler={f'yarn:{flags.yarn_queue}' if flags.yarn_queue else flags.scheduler or 'yarn:'}",
        ]
    elif not (flags.scheduler or os.environ.get("MPJ_SCHEDULER", "")).startswith("yarn:"):
        raise UserError("-containerMem and -containerCores need -yarn; elsewhere, use --mem and -nt")
    given = flags.per_host or (flags.mapping and flags.mapping.per_host) or math.ceil(ranks / (flags.nodes or math.inf))
    each = given or 1
    words += [] if given else ["-ppn=1"]
    if (flags.container_memory and flags.memory) or (flags.container_cores and flags.cpus_per_rank):
        raise UserError("-containerMem and -containerCores stand for --mem and -nt, so give only one of each")
    if flags.container_memory:
        words.append(f"--mem={flags.container_memory // each or 1}M")
    if flags.container_cores:
        if flags.container_cores % each:
            raise UserError(f"-containerCores {flags.container_cores} cannot be shared evenly by {each} ranks")
        words.append(f"-nt={flags.container_cores // each}")
    return words
