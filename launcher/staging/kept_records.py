"""Records of which nodes keep files of a job, so that `mpjctl fetch` needs no list of hosts.

One is written before the ranks start, since mpjrun may not live to see them end. It goes when nothing is left to fetch.
"""

import contextlib
import json
import os
from pathlib import Path

import msgspec
import platformdirs
from msgspec import Struct

from mpj.core.errors import UserError
from mpj.launcher.request import Route

_VERSION = 1


class Part(Struct, frozen=True, kw_only=True):
    """What one node keeps of one attempt."""

    host: str
    folder: str
    launcher: str  # how the node was reached
    attempt: int = 0
    confirmed: bool = False  # the node has said that it keeps files. If not, it may yet.
    from_start: bool = False  # the node had the folder before its ranks began, so without it there are no files


class Record(Struct, kw_only=True):
    version: int = _VERSION
    key: str
    label: str  # the id or number that the user knows
    machine: str  # the coordinator's host name
    route: Route = Route()
    last_attempt: int = 0
    parts: list[Part] = []
    task: str = ""  # such as 7_3, if the job is a task of an array

    @property
    def name(self) -> str:
        """What to call the job, in a way that does not stand for its whole array."""
        return self.task or self.label

    # Python's JSON can carry the surrogates that stand for non-UTF-8 bytes.
    def pack(self) -> str:
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def unpack(cls, text: str, source: object) -> "Record":
        try:
            fields = json.loads(text)
            if isinstance(fields, dict) and (version := fields.get("version")) != _VERSION:
                raise UserError(f"{source} has format version {version}, and this mpjrun reads {_VERSION}; upgrade it")
            return msgspec.convert(fields, cls)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise UserError(f"{source} is damaged ({error}); the files are still on the nodes") from None


def save(record: Record) -> None:
    """Store the record, or remove it if it has no parts."""
    path = path_of(record)
    if not record.parts:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        with partial.open("w") as file:
            file.write(record.pack())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def path_of(record: Record) -> Path:
    return _folder() / f"{record.label}.{record.key}.json"


def ids() -> list[tuple[str, str]]:
    """The label and key of each record, newest first."""
    return [(label, key) for label, _, key in (path.stem.partition(".") for path in _newest_first("*.json"))]


def load(label: str, key: str = "*") -> Record | None:
    """A job's record. Several queues may have used one number, so without a `key` it is the newest."""
    for path in _newest_first(f"{label}.{key}.json"):
        with contextlib.suppress(FileNotFoundError):
            return Record.unpack(path.read_text("utf-8-sig", "surrogateescape"), path)
    return None


def _folder() -> Path:
    return platformdirs.user_state_path("mpj") / "fetch"


def _newest_first(pattern: str) -> list[Path]:
    times = {}
    for path in _folder().glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)
