"""What the queue stores to launch a detached job, and the order that starts its coordinator."""

import json
import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from mpj.core.errors import BROKEN, UserError
from mpj.core.placement import Placement
from mpj.core.spec import JobSpec
from mpj.core.version import VERSION
from mpj.launcher.request import Display, Request, Route
from mpj.scheduler.allocation import Grant

_FORMAT = 4  # 2 and 3 added fields, and 4 replaced the spec's `drop_in` with the settings below
_DROP_IN = {
    "forwarded_signals": ["SIGINT", "SIGQUIT"],
    "obey_shebang": True,
    "prefer_terminal": True,
    "always_serve_pmix": True,
    "always_set_universe": True,
}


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
        return json.dumps(msgspec.to_builtins(self) | {"version": _FORMAT})

    @classmethod
    def unpack(cls, text: str) -> "StoredJob":
        """Raises UserError for a job that is damaged, or in a format whose fields may mean something else."""
        try:
            fields = json.loads(text)
            version = fields.get("version", 1) if isinstance(fields, dict) else 1
            if version not in range(1, _FORMAT + 1):
                problem = f"the job is stored in format version {version}, and mpjrun {VERSION} reads up to {_FORMAT}"
                raise UserError(f"{problem}; upgrade the scheduler, and submit the job again", BROKEN)
            if version < 4:
                _replace_drop_in(fields)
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


def _replace_drop_in(fields: object) -> None:
    """Up to format 3, one field said that the job was submitted through a link named mpiexec or mpirun."""
    spec = fields.get("spec") if isinstance(fields, dict) else None
    if isinstance(spec, dict) and spec.pop("drop_in", False):
        spec.update(_DROP_IN)


def job_key(token: str) -> str:
    """The `Request.key` of a job in our queue, which must not give its token away."""
    return f"{zlib.crc32(token.encode()):08x}"


class StartOrder(Struct, frozen=True):
    number: int
    token: str
    grant: Grant
    stored_job: str
    max_log: int = 1 << 30  # bytes
