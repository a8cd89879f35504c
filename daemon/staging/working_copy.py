"""A job's own copy of its shipped folder. Ranks work in it, so that nothing they write reaches the cache."""

import os
import shutil
import threading
from pathlib import Path

import platformdirs
from msgspec.structs import replace

from mpj.core.errors import printable, reason
from mpj.core.ranges import counted
from mpj.core.spec import JobSpec
from mpj.daemon.staging.cache import Cache
from mpj.host import cleanup

_MARK = "/(shipped)"


class WorkingCopy:
    def __init__(self, cache: Cache, job_id: str, stop: threading.Event) -> None:
        self._holder = cache.temporary(stop)
        self._root = self._holder / "shipped"
        self._kept = platformdirs.user_state_path("mpj") / "outputs" / job_id
        self._copied: dict[str, int] | None = None

    def fill(self, source: str, stop: threading.Event) -> None:
        copied = {}
        for folder, _, names in os.walk(source):  # copytree would go on after an error, and then raise a list of them
            (there := self._root / os.path.relpath(folder, source)).mkdir()
            for name in names:
                if stop.is_set():
                    return
                target = shutil.copy2(os.path.join(folder, name), str(there / name))
                copied[target] = os.stat(target).st_mtime_ns
        self._copied = copied

    def outside(self, path: str) -> str:
        """Make a path in this copy independent of the node. `inside` turns it back, on any node."""
        return _MARK + path.removeprefix(root) if Path(path).is_relative_to(root := str(self._root)) else path

    def inside(self, path: str) -> str:
        return str(self._root) + path.removeprefix(_MARK) if Path(path).is_relative_to(_MARK) else path

    def relocated(self, spec: JobSpec) -> JobSpec:
        """The job, with its folders and its programs' paths pointing into the copy."""

        def moved(path: str) -> str | None:
            inside = Path(path).is_relative_to(spec.shipped_from)
            return str(self._root / Path(path).relative_to(spec.shipped_from)) if inside else None

        sections = []
        for section in spec.sections:
            wdir = moved(section.wdir) or (str(self._root) if section.wdir == spec.cwd else section.wdir)
            argv = []
            for word in section.argv:
                there = moved(os.path.normpath(os.path.join(spec.cwd, word))) if "/" in word else None
                still_right = there == os.path.normpath(os.path.join(wdir, word))
                argv.append(there if there and os.path.exists(there) and not still_right else word)
            sections.append(replace(section, wdir=wdir, argv=argv))
        return replace(spec, sections=sections, cwd=moved(spec.cwd) or str(self._root))

    def remove(self) -> str | None:
        """Delete the copy, after moving out the files that the ranks wrote. Returns a notice of where they are."""
        is_link = self._holder.is_symlink() or self._root.is_symlink()  # a rank's doing, and it may lead anywhere
        written = [
            path
            for path in (self._root.rglob("*") if self._copied is not None and not is_link else ())
            if path.is_file() and "__pycache__" not in path.parts
            if (self._copied or {}).get(str(path)) != path.stat().st_mtime_ns
        ]
        try:
            for path in written:
                target = self._kept / path.relative_to(self._root)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
        except OSError as error:
            spare = self._root.rename(self._holder.parent.parent / f"outputs-{self._kept.name}")  # where no trim looks
            self._holder.rmdir()
            return printable(
                f"cannot keep what the ranks wrote in {self._kept}: {reason(error)}; the rest is in {spare}"
            )
        cleanup.remove_tree(str(self._holder))
        notice = f"kept {counted(len(written), 'file')} that the ranks wrote in the shipped folder, in {self._kept}"
        return printable(notice) if written else None
