"""A job's own copy of its shipped folder. Ranks work in it, so that nothing they write reaches the cache.

It lives among the node's kept files from the start, so a crash loses nothing. Its holder stands for `/`, and has the
copy at the original's path, so whatever ranks write above the copy is in the holder too. `settling.py` turns the
holder into a kept folder.
"""

import os
import shutil
import threading
from pathlib import Path

from msgspec.structs import replace

from mpj.core.errors import printable, reason
from mpj.core.messages import Start
from mpj.core.ranges import counted
from mpj.core.spec import CONTAINER_FOLDER, JobSpec, Unshipped
from mpj.daemon.staging import kept_files, originals, settling

_MARK = "/(shipped)"


class WorkingCopy:
    def __init__(self, start: Start, original: str) -> None:
        self._original = Path(original)
        usual, spare = kept_files.places(kept_files.folder_name(start.job_id, start.attempt, start.node))
        try:
            self._holder = settling.Holder.create(usual)
        except OSError:
            self._holder = settling.Holder.create(spare)
        self.kept = self._holder.kept
        self._root = self._holder.path.joinpath(*self._original.parts[1:])
        self._linked: dict[Path, int | None] = {}  # the originals that ranks reach by a link, and when each changed
        self.keeps_files = False

    def fill(self, source: str, unshipped: list[Unshipped] | None, stop: threading.Event) -> None:
        """Copy the cache's entry. `unshipped` is None on a node that lacks the original folder."""
        self._root.mkdir(parents=True, exist_ok=True)
        for folder, _, names in os.walk(source):  # copytree would go on after an error, and then raise a list of them
            there = self._root / os.path.relpath(folder, source)
            if folder != source:
                there.mkdir()
                shutil.copymode(folder, there)
            for name in names:
                if stop.is_set():
                    return
                shutil.copy2(os.path.join(folder, name), there / name)
        if unshipped is not None:
            linked = originals.lend(self._original, self._root, unshipped, stop)
            self._linked = {path: _changed_at(path) for path in linked}
            originals.link_surroundings(self._original, self._root)
        if not stop.is_set():
            self._holder.write_index(self._root)

    def outside(self, path: str) -> str:
        """Make a path in this copy independent of the node. `inside` turns it back, on any node."""
        holder = str(self._holder.path)
        return _MARK + path.removeprefix(holder) if Path(path).is_relative_to(holder) else path

    def inside(self, path: str) -> str:
        return str(self._holder.path) + path.removeprefix(_MARK) if Path(path).is_relative_to(_MARK) else path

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

    def remove(self, start: Start, fetching: bool) -> str | None:
        """Delete the copy, but for what the ranks made or changed. Returns a notice of where that is."""
        notices = [self._settle(start.label or start.job_id, fetching)]
        changed = [path for path, before in self._linked.items() if _changed_at(path) != before]
        if changed:
            more = f" and {len(changed) - 1:,} more" * (len(changed) > 1)
            notices.append(f"too large to copy for the job, and changed in place while it ran: {changed[0]}{more}")
        return printable("; ".join(filter(None, notices))) or None

    def _settle(self, label: str, fetching: bool) -> str | None:
        command = f"`mpjctl fetch {label}`"
        try:
            with self._holder:
                files = self._holder.settle(keep_folders=fetching)
        except (OSError, RecursionError) as error:
            self.keeps_files = True
            return f"cannot sort out what the ranks wrote in {self._holder.path}: {reason(error)}; try {command}"
        self.keeps_files = self.kept.is_dir()
        if fetching or not files:
            return None
        if CONTAINER_FOLDER in os.environ and self.kept.is_relative_to(os.path.realpath(os.environ[CONTAINER_FOLDER])):
            return None  # YARN would remove them, so the coordinator fetches them
        what = f"kept {counted(files, 'file')} that the ranks wrote in the shipped folder"
        return f"{what}, for {command}, in {self.kept}"


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
