"""Word the end of a container, from its exit status and YARN's diagnostics."""

import re
import signal

from mpj.core.errors import BROKEN
from mpj.launcher.transport.connect import Loss

_OUT_OF_MEMORY = 128 + signal.SIGKILL  # as for --mem elsewhere
# Negative statuses are Hadoop's ContainerExitStatus, and the others are the container's own.
_ENDS = {
    127: (BROKEN, "{} cannot start, since the node lacks mpjrun at this machine's path"),
    -100: (BROKEN, "YARN gave up {}"),
    -101: (BROKEN, "YARN ended {}, since the node's disks have failed"),
    -102: (BROKEN, "YARN preempted {}"),
    -103: (_OUT_OF_MEMORY, "YARN killed {} for its virtual memory (see --mem)"),
    -104: (_OUT_OF_MEMORY, "YARN killed {} for its memory (see --mem)"),
}
# Lines that come with every failure, and those of a dump of processes or a Java stack.
_NOISE = re.compile(
    r"Exception from container-launch|Container id:|Exit code:|Container exited with a non-zero"
    r"|Last \d+ bytes of|Dump of the process|\|-|at [\w.$]+\("
)
_MAX_LENGTH = 600


def loss(container: str, host: str, status: int, diagnostics: str) -> Loss:
    own = "YARN killed {}" if status < 0 else f"{{}} ended with status {status}"
    ours, what = _ENDS.get(status, (BROKEN, own))
    return Loss(ours, ": ".join(filter(None, [what.format(f"{container} on {host}"), in_one_line(diagnostics)])))


def in_one_line(diagnostics: str) -> str:
    """Without times, noise and repeats. If that is long, its start and its end, where an error's cause is."""
    lines = re.sub(r"\[\d{4}-[-\d :.]+\]| Error file: \S+", "\n", diagnostics).splitlines()
    kept = dict.fromkeys(line.strip().rstrip(".") for line in lines if not _NOISE.match(line.strip()))
    text = "; ".join(filter(None, kept))
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH // 2]} ... {text[-_MAX_LENGTH // 2 :]}"
