"""A job's own copy of its shipped folder. Ranks work in it, so that nothing they write reaches the cache."""

import contextlib
import errno
import os
import shutil
import stat
import threading
from pathlib import Path

from msgspec.structs import replace

from mpj.core.errors import printable, reason
from mpj.core.messages import Start
from mpj.core.ranges import counted
from mpj.core.spec import CONTAINER_FOLDER, JobSpec
from mpj.daemon.staging import kept_files, trees
from mpj.daemon.staging.cache import Cache
from mpj.host import cleanup

_MARK = "/(shipped)"
_Version = tuple[int, int, int, int]


class WorkingCopy:
    def __init__(self, cache: Cache, job_id: str, stop: threading.Event) -> None:
        self._holder = cache.temporary(stop)
        self._root = self._holder / "shipped"
        self._job_id = job_id
        self._began = self._holder.stat().st_ctime_ns  # by the file system's clock
        self._copied: dict[tuple[str, ...], _Version | None] | None = None  # by path; None for a folder
        self.keeps_files = False

    def fill(self, source: str, stop: threading.Event) -> None:
        copied: dict[tuple[str, ...], _Version | None] = {}
        for folder, _, names in os.walk(source):  # copytree would go on after an error, and then raise a list of them
            (there := self._root / os.path.relpath(folder, source)).mkdir()
            copied[path := there.relative_to(self._root).parts] = None
            for name in names:
                if stop.is_set():
                    return
                target = shutil.copy2(os.path.join(folder, name), str(there / name))
                copied[*path, name] = _version(os.stat(target))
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

    def remove(self, start: Start, fetching: bool) -> str | None:
        """Delete the copy, after moving out what the ranks made or changed. Returns a notice of where that is."""
        is_link = self._holder.is_symlink() or self._root.is_symlink()  # a rank's doing, and it may lead anywhere
        notice = None
        if self._copied is not None and not is_link and self._root.is_dir():
            name = kept_files.folder_name(self._job_id, start.attempt, start.node, fetching)
            kept, spare = kept_files.places(name)
            try:
                files, folders = self._prune(self._copied)
                self.keeps_files = bool(files or (folders and fetching))
                if self.keeps_files:
                    self._move_to(kept, start, may_copy=not fetching)
                what = f"kept {counted(files, 'file')} that the ranks wrote in the shipped folder"
                notice = f"{what}, for `mpjctl fetch {start.label or self._job_id}`, in {kept}" if files else None
                if files and CONTAINER_FOLDER in os.environ and kept.is_relative_to(os.environ[CONTAINER_FOLDER]):
                    notice = f"YARN removes the {counted(files, 'file')} that the ranks wrote here; use --fetch DIR"
            except (OSError, RecursionError) as error:
                self.keeps_files = True
                self._move_to(spare, start, may_copy=False)
                notice = f"cannot keep what the ranks wrote in {kept}: {reason(error)}; the rest is in {spare}"
        cleanup.remove_tree(str(self._holder))
        return printable(notice) if notice and not fetching else None

    def _prune(self, copied: dict[tuple[str, ...], _Version | None]) -> tuple[int, int]:
        """Remove all but what the ranks made or changed. Returns how many files and new folders are left."""
        files = folders = 0
        self._root.chmod(self._root.stat().st_mode | stat.S_IRWXU)
        with trees.opened(str(self._root)) as root:
            for item in trees.walk(root, folders_last=True):
                mode, is_result = item.status.st_mode, "__pycache__" not in item.path
                if stat.S_ISDIR(mode) and is_result and copied.get(item.path, ()) is not None:
                    folders += 1
                elif stat.S_ISDIR(mode):
                    with contextlib.suppress(OSError):  # it holds results
                        os.rmdir(item.name, dir_fd=item.folder)
                elif stat.S_ISLNK(mode) and is_result:
                    self._make_relative(item)
                    files += 1
                elif stat.S_ISREG(mode) and is_result and copied.get(item.path) != _version(item.status):
                    files += 1
                else:
                    os.unlink(item.name, dir_fd=item.folder)
        return files, folders

    def _make_relative(self, link: trees.Item) -> None:
        """Let a link that names a file of this copy by its full path outlast the move."""
        target = Path(os.readlink(link.name, dir_fd=link.folder))
        for root in (self._root, self._root.resolve()):
            if target.is_relative_to(root):
                os.unlink(link.name, dir_fd=link.folder)
                os.symlink(os.path.relpath(target, root.joinpath(*link.path[:-1])), link.name, dir_fd=link.folder)
                return

    def _move_to(self, target: Path, start: Start, may_copy: bool) -> None:
        """Move the copy there. An earlier attempt, or a node with the same home, may have put files there already."""
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._root.rename(target)
            return
        except OSError as error:
            crosses = error.errno == errno.EXDEV
            if not (may_copy if crosses else target.is_dir()):
                raise
        source = target.with_name(f".{target.name}.{self._holder.name}") if crosses else self._root
        merge = trees.Merge(start.name, (self._began, "earlier") if start.attempt else None)
        try:
            if crosses:
                _copy_tree(self._root, source)
            target.mkdir(exist_ok=True)
            with trees.opened(str(source)) as ours, trees.opened(str(target)) as theirs:
                merge.run(ours, theirs)
        finally:
            if crosses:
                cleanup.remove_tree(str(source))


def _version(status: os.stat_result) -> _Version:
    """What changes with a file. A program can set the time of modification back, but not the time of change."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy_tree(source: Path, target: Path) -> None:
    try:
        shutil.copytree(source, target, symlinks=True)
    except shutil.Error as errors:
        raise OSError(errors.args[0][0][2]) from None
