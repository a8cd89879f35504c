"""Turn --install, --requirements and --find-links into the fields of a JobSpec."""

import hashlib
import os
from pathlib import Path
from typing import Any, BinaryIO

from mpj.core.errors import UserError
from mpj.core.spec import Payload, Section
from mpj.daemon.plan import python_command
from mpj.launcher.options.command_line import CommandLine
from mpj.launcher.staging import packages, requirements


def fields(line: CommandLine, sections: list[Section], cwd: str, files: dict[str, BinaryIO]) -> dict[str, Any]:
    flags = line.flags
    if not (flags.install or flags.requirements):
        raise UserError("--find-links says where --install looks for wheels, so it needs that flag or --requirements")
    if len({section.python for section in sections}) > 1:
        raise UserError("--install makes one environment for the whole job, so all sections need the same --python")
    scripts = list(dict.fromkeys(filter(None, (_script(section, cwd) for section in sections))))
    found = {"install": requirements.collect(flags.requirements, scripts, flags.find_links)}
    return found if flags.ship else found | _packed(scripts, cwd, files)


def _script(section: Section, cwd: str) -> str | None:
    """The Python file that a section runs, as the user has named it."""
    name = section.argv[0]
    if python_command.is_interpreter(name):
        command = python_command.parse(section.argv)
        name = command.target if command and command.kind == "script" else ""
    paths = [os.path.join(folder, name) for folder in (section.wdir, cwd)] if name.endswith(".py") else []
    return next((os.path.relpath(path, cwd) for path in paths if os.path.isfile(path)), None)


def _packed(scripts: list[str], cwd: str, files: dict[str, BinaryIO]) -> dict[str, Any]:
    """A folder with only the scripts, for a node that lacks ours."""
    paths = [Path(os.path.abspath(script)) for script in scripts]
    root = os.path.commonpath([cwd, *(path.parent for path in paths)])
    file = packages.pack_files({str(path.relative_to(root)): path for path in paths}, os.path.relpath(cwd, root))
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload, arg-type, unused-ignore]
    files[digest] = file
    return {"scripts": Payload("the script", digest, file.tell()), "shipped_from": root}
