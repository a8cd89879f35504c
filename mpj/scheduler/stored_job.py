"""What the queue stores to launch a detached job, and the order that starts its coordinator."""

import json
import zlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mpj.core.errors import BROKEN, UserError
from mpj.core.placement import Placement
from mpj.core.spec import JobSpec
from mpj.core.version import VERSION
from mpj.launcher.request import Display, Request, Route
from mpj.scheduler.allocation import Grant

_FORMAT = 1
_SINCE_FORMAT_2 = ("batch", "install", "fetch", "memory", "profile")  # fields of the spec


class StoredJob(Struct, frozen=True, kw_only=True):
    version: int = _FORMAT
    spec: JobSpec
    display: Display
    route: Route
    restarts: int = 0
    report: str | None = None
    payloads: list[str] = msgspec.field(default_factory=list, name="parcels")
    streams: dict[int, str] = {}  # by descriptor: a file to use, or for output a folder; default: no input, the log
    file_name: str = "job"  # the stem of output files in such a folder
    joined: bool = False  # stderr goes into stdout's file in such a folder
    warn_after: float | None = None  # seconds until the ranks get USR1
    end_by: float | None = None  # a time since the epoch

    @classmethod
    def of(cls, request: Request) -> "StoredJob":
        return cls(
            spec=request.spec,
            display=request.display,
            route=request.route,
            restarts=request.restarts,
            report=request.report,
            payloads=list(request.payloads),
        )

    # Python's JSON can carry the surrogates that stand for non-UTF-8 bytes.
    def pack(self) -> str:
        fields = msgspec.to_builtins(self)
        return json.dumps(fields | {"version": _format(fields)})

    @classmethod
    def unpack(cls, text: str) -> "StoredJob":
        """Raises UserError for a job that is damaged, or in a format whose fields may mean something else."""
        try:
            fields = json.loads(text)
            if isinstance(fields, dict) and (version := fields.get("version", _FORMAT)) != (ours := _format(fields)):
                problem = f"the job is stored in format version {version}, and mpjrun {VERSION} reads version {ours}"
                raise UserError(f"{problem}; upgrade the scheduler, and submit the job again", BROKEN)
            return msgspec.convert(fields, cls, str_keys=True)
        except (ValueError, msgspec.ValidationError) as error:
            raise UserError(f"mpjrun {VERSION} cannot read the stored job ({error}); submit it again", BROKEN) from None

    def request(self, code: Path) -> Request:
        """The launcher's request, with an empty placement that a grant fills in."""
        return Request(
            spec=self.spec,
            placement=Placement([], [], []),
            display=self.display,
            route=self.route,
            restarts=self.restarts,
            report=self.report,
            payloads={digest: (code / digest).open("rb") for digest in self.payloads},
        )


def _format(fields: dict[str, Any]) -> int:
    """Only a job that needs it has format 2, so that an older scheduler refuses what it would run wrongly."""
    spec = fields.get("spec")
    return 2 if isinstance(spec, dict) and any(map(spec.get, _SINCE_FORMAT_2)) else _FORMAT


def job_key(token: str) -> str:
    """The `Request.key` of a job in our queue, which must not give its token away."""
    return f"{zlib.crc32(token.encode()):08x}"


class StartOrder(Struct, frozen=True):
    number: int
    token: str
    grant: Grant
    stored_job: str
    max_log: int = 1 << 30  # bytes
