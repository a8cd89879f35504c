"""Turn --install, --requirements and --find-links into the fields of a JobSpec."""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from mpj.core.errors import UserError
from mpj.core.spec import JobSpec, Payload, Section
from mpj.daemon.plan import python_command
from mpj.flags.table import Options
from mpj.launcher.staging import packages, requirements

_HEAD = 64 << 10


def apply(flags: Options, spec: JobSpec, files: dict[str, BinaryIO]) -> JobSpec:
    sections, cwd = spec.sections, spec.cwd
    if not (flags.install or flags.requirements):
        raise UserError("--find-links says where --install looks for wheels, so it needs that flag or --requirements")
    if len({section.python for section in sections}) > 1:
        raise UserError("--install makes one environment for the whole job, so all sections need the same --python")
    sections = list(map(_under_python, sections))
    python = shutil.which(sections[0].python or sys.executable) or sys.executable
    wanted = requirements.collect(
        flags.requirements, _scripts(sections, cwd), flags.find_links, os.path.abspath(python)
    )
    spec = replace(spec, sections=sections, install=wanted)
    if flags.ship:
        return spec
    scripts, root = pack_scripts(sections, cwd, files)
    return replace(spec, scripts=scripts, shipped_from=root)


def _under_python(section: Section) -> Section:
    """Run a script that has a block of requirements in the job's environment, whatever its name and its `#!` say."""
    name, head = section.argv[0], b""
    if "/" in name and not name.endswith(".py") and os.path.isfile(path := os.path.join(section.wdir, name)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            head = file.read(_HEAD)
    is_script = head.startswith(b"#!") and b"\n# /// script" in head
    return replace(section, argv=["python", *section.argv]) if is_script else section


def _scripts(sections: list[Section], cwd: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (_script(section, cwd) for section in sections))))


def _script(section: Section, cwd: str) -> str | None:
    """The Python file that a section runs, as the user has named it."""
    name = section.argv[0] if section.argv[0].endswith(".py") else ""
    if python_command.is_interpreter(section.argv[0]):
        command = python_command.parse(section.argv)
        name = command.target if command and command.kind == "script" else ""
    paths = (
        [os.path.join(folder, name) for folder in (section.wdir, cwd)]
        if name and not name.endswith((".pyz", ".pyc", ".zip"))
        else []
    )
    return next((os.path.relpath(path, cwd) for path in paths if os.path.isfile(path)), None)


def pack_scripts(sections: list[Section], cwd: str, files: dict[str, BinaryIO]) -> tuple[Payload, str]:
    """A folder with only the scripts, for a node that lacks ours; and the folder that it stands for."""
    paths = [Path(os.path.abspath(script)) for script in _scripts(sections, cwd)]
    root = os.path.commonpath([cwd, *(path.parent for path in paths)])
    file = packages.pack_files({str(path.relative_to(root)): path for path in paths}, os.path.relpath(cwd, root))
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload, arg-type, unused-ignore]
    files[digest] = file
    return Payload("the script", digest, file.tell()), root
