"""Download a job's wheels and shipped folder into the node's cache, and check that the wheels can run here."""

import asyncio
import contextlib
import hashlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

import packaging
from msgspec.structs import replace

from mpj.core.errors import BROKEN, UserError, reason
from mpj.core.spec import CONTAINER_FOLDER, JobSpec, Payload, Section
from mpj.daemon.plan import python_command
from mpj.daemon.plan.plan import Plan
from mpj.daemon.staging import originals, private_copies
from mpj.daemon.staging.cache import Cache, Manifest
from mpj.daemon.staging.working_copy import WorkingCopy
from mpj.net.threads import in_thread
from mpj.rank.protocol import RANK_FOLDER

Download = Callable[..., Awaitable[None]]  # takes a payload, and the functions that are given its chunks


async def install(plan: Plan, download: Download) -> None:
    """Fetch what is not cached, and record the code's folders and entry points in `plan`."""
    cache = Cache()
    if (spec := plan.spec).scripts and not spec.shipped and _lacks_folder(spec):
        plan.spec = replace(spec, shipped=spec.scripts)
    manifests = {}
    for payload in plan.payloads:
        found = await cached(cache, payload, download, is_wheel=payload != plan.spec.shipped)
        folder = found[0]
        if payload != plan.spec.shipped:  # whose copy is made below
            with explained(payload.name, cache):
                folder = await in_thread(partial(private_copies.of_wheel, cache, found[0], plan.start.job_id))
        plan.code_folders[payload.digest] = str(folder / "site")
        manifests[payload.digest] = found[1]
    if plan.spec.shipped:
        await in_thread(partial(_make_working_copy, plan, plan.code_folders[plan.spec.shipped.digest]))
    elif CONTAINER_FOLDER in os.environ and _only_wheels_work_in(spec) and _lacks_folder(spec):
        await in_thread(partial(_make_working_copy, plan, os.devnull))  # an empty one, since a wheel needs no other
    for number in plan.sections:
        section = plan.spec.sections[number]
        if section.wheel:
            plan.entry_points[number] = _entry_point(section, section.wheel.name, manifests[section.wheel.digest])


async def cached(cache: Cache, payload: Payload, download: Download, is_wheel: bool) -> tuple[Path, Manifest]:
    """The payload's entry in the cache, which is downloaded and unpacked if need be."""
    with explained(payload.name, cache):
        return await in_thread(partial(cache.use, payload.digest)) or await _fetch(cache, payload, download, is_wheel)


def _make_working_copy(plan: Plan, source: str, stop: threading.Event) -> None:
    is_original_here = originals.check(plan.spec)
    try:
        plan.copy = WorkingCopy(plan.start, plan.spec.shipped_from)
        plan.copy.fill(source, plan.spec.unshipped if is_original_here else None, stop)
    except OSError as error:
        where = plan.copy.kept.parent if plan.copy else error.filename
        advice = "make room there, or set XDG_STATE_HOME on this node"
        raise UserError(f"cannot copy the shipped folder into {where}: {reason(error)}; {advice}", BROKEN) from None
    plan.spec = plan.copy.relocated(plan.spec)


@contextlib.contextmanager
def explained(what: str, cache: Cache) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot unpack {what} in {cache.folder}: {reason(error)}", BROKEN) from None


async def check(plan: Plan) -> None:
    """Refuse a wheel that its interpreter cannot run. Only that interpreter knows its tags and packages."""
    for number, program in plan.programs.items():
        section = plan.spec.sections[number]
        wheels = [word for wheel in plan.wheels(number) for word in (wheel.name, plan.code_folders[wheel.digest])]
        if not (program.python and wheels):
            continue
        script = os.path.join(RANK_FOLDER, "wheel_check.py")
        argv = [program.executable, *program.python.options, script, packaging.__file__, *wheels]
        run = partial(subprocess.run, stdin=subprocess.DEVNULL, capture_output=True)
        result = await asyncio.to_thread(run, argv, env=plan.env(number), cwd=section.wdir)
        if result.returncode:
            why = os.fsdecode(result.stderr).strip().rpartition("\n")[2]
            raise UserError(f"cannot check the wheel with {argv[0]}: {why}")
        if problem := os.fsdecode(result.stdout).partition("\0")[2]:  # start-up hooks may print too
            raise UserError(problem)


async def _fetch(cache: Cache, payload: Payload, download: Download, is_wheel: bool) -> tuple[Path, Manifest]:
    from mpj.daemon.staging import archives  # slow to import, and needless for code that is cached

    unpack = archives.unpack_wheel if is_wheel else archives.unpack_folder
    with contextlib.ExitStack() as stack:
        folder = await in_thread(lambda stop: stack.enter_context(cache.building(stop)))
        file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        digest = hashlib.sha256()
        await download(payload, digest.update, file.write)
        if digest.hexdigest() != payload.digest:
            raise UserError(f"{payload.name} changed while it was being read; run the job again", BROKEN)
        manifest = await in_thread(partial(unpack, payload.name, file, folder))
        return await in_thread(partial(cache.publish, folder, payload.digest, manifest))


def _only_wheels_work_in(spec: JobSpec) -> bool:
    """Whether the sections that run in the job's folder, of which there must be one, are all wheels."""
    return {bool(section.wheel) for section in spec.sections if section.wdir == spec.cwd} == {True}


def _lacks_folder(spec: JobSpec) -> bool:
    """Whether this node lacks the folder in which the job was given, or a script that it names."""
    scripts = [word for section in spec.sections for word in section.argv[:2] if word.endswith(".py")]
    return not all(os.access(os.path.join(spec.cwd, name), os.R_OK) for name in [".", *scripts])


def _entry_point(section: Section, name: str, manifest: Manifest) -> str:
    scripts = manifest.scripts
    if section.entry and python_command.is_function(section.entry):
        return section.entry
    if section.entry in scripts:
        return scripts[section.entry]
    if len(scripts) == 1 and not section.entry:
        return next(iter(scripts.values()))
    wanted = f"no console script named {section.entry}" if section.entry else f"{len(scripts)} console scripts"
    choices = " or ".join([*sorted(scripts), "module:function"])
    raise UserError(f"{name} has {wanted}; say what to run with --entry {choices}")
