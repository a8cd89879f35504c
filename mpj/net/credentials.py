"""What a user's credential says under `--accounts`. It is a short-lived X.509 certificate, from `authority.py`."""

from msgspec import Struct

from mpj.core.spec import Share


class Permit(Struct, frozen=True, kw_only=True):
    user: str
    uid: int
    kept_prefix: str  # how the names of the job's kept folders begin; they may be fetched
    job_id: str = ""  # the one job that may be started, if any
    shares: dict[str, list[Share]] = {}  # by the daemon's identity, which is new each time that it starts
    seconds: float | None = None  # after which the daemon ends the job
