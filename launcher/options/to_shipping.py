"""Turn --ship and --fetch into the fields of a JobSpec."""

import os
import re
from typing import Any, BinaryIO

from mpj.core.spec import Section
from mpj.launcher.options.command_line import CommandLine
from mpj.launcher.staging import arrival, folders


def fields(line: CommandLine, sections: list[Section], cwd: str, files: dict[str, BinaryIO]) -> dict[str, Any]:
    """--fetch implies `--ship .`, except that of a home folder or the root only the scripts are shipped."""
    flags = line.flags
    fetch = None if flags.fetch is None else _prepared(flags.fetch, flags.queue or flags.detach)
    if not flags.ship and cwd in ("/", os.path.realpath(os.path.expanduser("~"))):
        from mpj.launcher.options import to_install

        payload, root = to_install.pack_scripts(sections, cwd, files)
    else:
        root = os.path.abspath(flags.ship or cwd)
        payload, file = folders.pack(root, emptied=[*filter(None, [fetch]), *flags.find_links])
        files[payload.digest] = file
    return {"fetch": fetch, "shipped": payload, "shipped_from": root}


def _prepared(folder: str, queued: bool) -> str:
    """Make the folder to fetch into. Of one that is named after a queued job, make only what is known by now."""
    if queued and (pattern := re.search("[^/]*%[ja].*", folder, re.DOTALL)):
        return os.path.join(arrival.prepare(folder[: pattern.start()] or "."), pattern[0])
    return arrival.prepare(folder)
