"""The files that a node keeps after a job: where they are, and reading and removing them for a fetch."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from mpj.core.messages import FilePiece
from mpj.daemon.staging import trees

_BATCH = 1 << 20
_PER_PIECE = 1024  # what a piece counts for in a batch, beside its data


def folder_name(job_id: str, attempt: int, node: int, fetching: bool) -> str:
    """With --fetch each node and attempt has a folder of its own. Otherwise those that share a home share one."""
    return f"{job_id}.{attempt}.{node}" if fetching else job_id


def has_one_owner(name: str) -> bool:
    """Whether only one node can have a folder of this name."""
    return "." in name


def places(name: str) -> tuple[Path, Path]:
    """Where a folder is kept, and where it goes if it cannot be there. No trim of the cache looks at the second."""
    return platformdirs.user_state_path("mpj") / "outputs" / name, platformdirs.user_cache_path(
        "mpj"
    ) / f"outputs-{name}"


def find(name: str) -> Path | None:
    is_name = name not in ("", ".", "..") and "/" not in name
    return (
        next((path for path in places(name) if os.path.isdir(path) and not path.is_symlink()), None)
        if is_name
        else None
    )


class KeptFolder(contextlib.ExitStack):
    """A kept folder, locked against a second fetch. Its methods block."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._sent: set[int] = set()  # inodes. A node that shares the folder may add others meanwhile.
        self._fd = self.enter_context(trees.opened(str(path)))

    def lock(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other means a file system without locks
            return not isinstance(error, BlockingIOError)
        return True

    def size(self) -> int:
        return sum(item.status.st_size for item in trees.walk(self._fd) if stat.S_ISREG(item.status.st_mode))

    def batches(self) -> Iterator[list[FilePiece]]:
        batch, size = [], 0
        for item in trees.walk(self._fd):
            for piece in _pieces(item):
                batch.append(piece)
                if (size := size + len(piece.data) + _PER_PIECE) >= _BATCH:
                    yield batch
                    batch, size = [], 0
            self._sent.add(item.status.st_ino)
        if batch:
            yield batch

    def remove_sent(self) -> None:
        for item in trees.walk(self._fd, folders_last=True):
            if stat.S_ISDIR(item.status.st_mode):
                with contextlib.suppress(OSError):
                    os.rmdir(item.name, dir_fd=item.folder)
            elif item.status.st_ino in self._sent:
                os.unlink(item.name, dir_fd=item.folder)
        with contextlib.suppress(OSError):
            self._path.rmdir()


def _pieces(item: trees.Item) -> Iterator[FilePiece]:
    status = item.status
    about = len(item.path) - 1, os.fsencode(item.name), status.st_mode, status.st_mtime_ns
    if stat.S_ISDIR(status.st_mode):
        yield FilePiece(*about)
    elif stat.S_ISLNK(status.st_mode):
        yield FilePiece(*about, os.fsencode(os.readlink(item.name, dir_fd=item.folder)))
    elif stat.S_ISREG(status.st_mode):
        fd = _open(item)
        try:
            left = status.st_size
            while True:
                data = os.read(fd, min(left, _BATCH))
                if left and not data:
                    raise OSError(0, "it shrank while it was being read", "/".join(item.path))
                left -= len(data)
                yield FilePiece(*about, data, more=left > 0)
                if not left:
                    return
        finally:
            os.close(fd)


def _open(item: trees.Item) -> int:
    """Open a file of ours, even if its mode lets nobody read it."""
    if (mode := item.status.st_mode) & stat.S_IRUSR:
        return os.open(item.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=item.folder)
    os.chmod(item.name, mode | stat.S_IRUSR, dir_fd=item.folder)
    try:
        return os.open(item.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=item.folder)
    finally:
        os.chmod(item.name, mode, dir_fd=item.folder)
