"""Build a section's environment from the launcher's variables, the node's own, and the flags."""

import os

from mpj.core.spec import JobSpec, Section
from mpj.daemon.plan import mpi_variables
from mpj.rank.protocol import FAIL_WITHOUT_PMIX, PMIX_NAMES, SITE_FOLDER

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_OUR_THREADS = "_MPJ_THREADS"  # equal to OMP_NUM_THREADS while that is our choice and not the user's

# These describe a machine or a login on it, so ranks get the node's values and not the launcher's.
_NODES_OWN = {
    *("HOME", "USER", "LOGNAME", "HOST", "HOSTNAME", "TMPDIR", "XDG_RUNTIME_DIR"),
    *("DISPLAY", "XAUTHORITY", "KRB5CCNAME", "DBUS_SESSION_BUS_ADDRESS"),
}
# Slurm sets these for each node of a step.
_STEPS_OWN = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "SLURMD_NODENAME", "SLURM_NODEID")
_NODES_OWN_PREFIXES = ("SSH_", "XDG_SESSION_")

# What a launcher gave to the rank that mpjrun is now running in. A new job starts without it.
_OUTER_JOB_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "HYDI_", "MPI_LOCAL", "_MPJ_")


def for_section(spec: JobSpec, section: Section, code_folders: list[str], threads: int | None) -> dict[str, str]:
    """`threads` becomes OMP_NUM_THREADS, unless the user has set a thread count."""
    env = {name: value for name, value in spec.environ.items() if not _is_nodes_own(name)}
    env = _without_outer_job(env | {name: value for name, value in os.environ.items() if _is_nodes_own(name)})
    if section.inherit is not None:
        env = {name: env[name] for name in section.inherit if name in env}
    if (section.wdir != spec.cwd or spec.shipped) and "PWD" in env:
        env["PWD"] = section.wdir
    env |= section.env
    if threads and not any(name.endswith("_NUM_THREADS") and value for name, value in env.items()):
        env["OMP_NUM_THREADS"] = env[_OUR_THREADS] = str(threads)
    env.setdefault("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")
    return _searching_first(code_folders, env)


def with_failure_hook(env: dict[str, str]) -> dict[str, str]:
    """Put our sitecustomize on PYTHONPATH, so that a Python behind a wrapper script still reports its exceptions."""
    return _searching_first([SITE_FOLDER], env)


def _is_nodes_own(name: str) -> bool:
    if name in _STEPS_OWN:
        return "SLURM_STEP_ID" in os.environ and name in os.environ
    return name in _NODES_OWN or name.startswith(_NODES_OWN_PREFIXES)


def _searching_first(folders: list[str], env: dict[str, str]) -> dict[str, str]:
    if not folders:
        return env
    return env | {"PYTHONPATH": ":".join(filter(None, [*folders, env.get("PYTHONPATH")]))}


def _without_outer_job(environ: dict[str, str]) -> dict[str, str]:
    env = {
        name: value
        for name, value in environ.items()
        if name.startswith("PMIX_MCA_") or not name.startswith(_OUTER_JOB_PREFIXES)
    }
    for name in [*FAIL_WITHOUT_PMIX, *environ.get(PMIX_NAMES, "").split(), *mpi_variables.chosen_in(environ)]:
        env.pop(name, None)
    if _OUR_THREADS in environ and environ[_OUR_THREADS] == env.get("OMP_NUM_THREADS"):
        del env["OMP_NUM_THREADS"]
    if SITE_FOLDER in (folders := env.get("PYTHONPATH", "").split(":")):
        env["PYTHONPATH"] = ":".join(folder for folder in folders if folder != SITE_FOLDER)
    return env
