"""Hold an allocation through a site's DRMAA library, in a process of its own: `drmaa_holder CONTACT NEED`.

DRMAA can only run jobs, so the allocation is a placeholder job: `drmaa_holder FOLDER`. It writes its grant into that
folder, which the nodes must share, and exits once the holder stops touching the folder.
"""

import contextlib
import math
import os
import select
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import platformdirs

from mpj.launcher.transport.subprocesses import own_command
from mpj.scheduler.allocation import Need
from mpj.scheduler.allocators.external import grant_here, megabytes

_HEARTBEAT_TIMEOUT = 120  # seconds; NFS may take half of that to show a change
_GRID_ENGINE = ("SGE", "GE", "OGS", "UGE", "AGE", "SOGE", "OCS")
# How each family of systems is asked for slots, and then for memory, by the start of its drmsInfo.
_NATIVE = {
    # Its check at submission knows no load values, and so would refuse any mem_free.
    _GRID_ENGINE: ("-w e -b y -shell no -pe {pe} {slots}", " -l mem_free={slot_memory}M -w n"),
    ("SLURM",): ("--ntasks={ranks} --cpus-per-task={cpus}", " --mem-per-cpu={slot_memory}"),
    ("PBS",): ("-l select={ranks}:ncpus={cpus}", ":mem={memory}mb"),
    ("Torque",): ("-l procs={slots}", ",pmem={slot_memory}mb"),
    ("LSF", "Platform", "IBM"): ("-n {slots}", " -R rusage[mem={slot_memory}MB]"),
}
_FLAGS = {"-nn": "nodes", "-gpus-per-proc": "gpus", "--mem": "memory", "--require": "require", "--exclude": "exclude"}


def _native_specification(system: str, need: Need) -> str:
    known = (
        slots + memory * bool(need.memory)
        for starts, (slots, memory) in _NATIVE.items()
        if system.upper().startswith(tuple(map(str.upper, starts)))
    )
    if not (text := os.environ.get("MPJ_DRMAA_NATIVE") or next(known, "")):
        sys.exit(f"mpjrun does not know how to ask {system} for slots; say how in MPJ_DRMAA_NATIVE")
    fields = msgspec.structs.asdict(need) | {
        "slots": need.ranks * need.cpus,
        "pe": os.environ.get("MPJ_DRMAA_PE", "mpi"),  # Grid Engine's parallel environment
        "memory": megabytes(need.memory),
        "slot_memory": megabytes(need.memory / need.cpus),
        "require": ",".join(need.require),
        "exclude": ",".join(need.avoid),
    }
    for flag, name in _FLAGS.items():
        if fields[name] and f"{{{name}}}" not in text and f"{{slot_{name}}}" not in text:
            sys.exit(f"DRMAA has no standard way to ask for {flag}; say how in MPJ_DRMAA_NATIVE, with {{{name}}}")
    try:
        return text.format(**fields)
    except (LookupError, ValueError, AttributeError):
        names = "ranks, cpus, slots, nodes, gpus, memory, slot_memory, require or exclude"
        sys.exit(f"in MPJ_DRMAA_NATIVE, braces may hold only {names}")


def _hold(contact: str, need: Need, folder: Path) -> None:
    try:
        import drmaa
    except ImportError:
        sys.exit("it needs the drmaa package; install it with `pip install 'mpjrun[drmaa]'`")
    with drmaa.Session(contact or None) as session:
        job = session.createJobTemplate()
        job.remoteCommand, *job.args = *own_command("mpj.scheduler.allocators.drmaa_holder"), str(folder)
        job.jobName, job.joinFiles, job.outputPath = "mpjrun", True, f":{folder}/log"
        native = _native_specification(session.drmsInfo, need)
        # mpjrun keeps the time itself. The system is told so that it can choose a queue, and backfill.
        if need.time_limit:
            minutes, seconds = divmod(math.ceil(need.time_limit + need.grace + 60), 60)
            limit = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            if not session.drmsInfo.upper().startswith(_GRID_ENGINE):
                with contextlib.suppress(drmaa.errors.DrmaaException):  # the standard makes it optional
                    job.hardWallclockTimeLimit = limit.encode()  # drmaa 0.7.9 would turn an int into that many NULs
            elif "h_rt=" not in native:
                native += f" -l h_rt={limit}"
        job.workingDirectory, job.nativeSpecification = str(folder), native
        number, told = session.runJob(job), False
        try:
            while not select.select([0], [], [], 1 if told else 0.2)[0]:
                folder.touch()
                if not told and "grant" in os.listdir(folder):
                    told = bool(os.write(1, (folder / "grant").read_bytes()))
                with contextlib.suppress(drmaa.ExitTimeoutException):
                    session.wait(number, drmaa.Session.TIMEOUT_NO_WAIT)
                    said = "".join(path.read_text(errors="replace") for path in folder.glob("log")).strip()
                    sys.exit(f"its job {number} has ended. {said[-500:]}")
        finally:
            with contextlib.suppress(drmaa.errors.DrmaaException):
                session.control(number, drmaa.JobControlAction.TERMINATE)


def _run_placeholder(folder: Path) -> None:
    (folder / "draft").write_bytes(grant_here())
    (folder / "draft").replace(folder / "grant")
    seen, heard = 0, time.monotonic()
    with contextlib.suppress(OSError):
        while time.monotonic() < heard + _HEARTBEAT_TIMEOUT:
            if seen != (seen := folder.stat().st_mtime_ns):
                heard = time.monotonic()
            time.sleep(1)


if __name__ == "__main__" and len(sys.argv) == 2:
    _run_placeholder(Path(sys.argv[1]))
elif __name__ == "__main__":
    (state := platformdirs.user_state_path("mpj")).mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="allocation-", dir=state, ignore_cleanup_errors=True) as name:
        _hold(sys.argv[1], msgspec.json.decode(sys.argv[2], type=Need), Path(name))
