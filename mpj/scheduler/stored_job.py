"""A detached job as it is stored until it runs."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from mpj.core.placement import Placement
from mpj.core.spec import JobSpec
from mpj.launcher.request import Display, Request, Route


class StoredJob(Struct, frozen=True, kw_only=True):
    version: int = 1
    spec: JobSpec
    display: Display
    route: Route
    restarts: int = 0
    report: str | None = None
    payloads: list[str] = msgspec.field(default_factory=list, name="parcels")
    streams: dict[int, str] = {}  # files in place of no input, and of the log; output may go into a folder
    file_name: str = "job"  # for output in a folder
    joined: bool = False  # there, both streams go into one file
    warn_after: float | None = None  # the ranks get USR1 then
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
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def unpack(cls, text: str) -> "StoredJob":
        return msgspec.convert(json.loads(text), cls, str_keys=True)

    def request(self, code: Path) -> Request:
        """A grant has yet to place it."""
        return Request(
            spec=self.spec,
            placement=Placement([], [], []),
            display=self.display,
            route=self.route,
            restarts=self.restarts,
            report=self.report,
            payloads={digest: (code / digest).open("rb") for digest in self.payloads},
        )
