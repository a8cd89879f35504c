"""A job as the launcher is asked for it: the spec that goes to the nodes, and what stays on this side."""

from typing import BinaryIO

from msgspec import Struct

from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Placement
from mpj.core.spec import JobSpec


class Display(Struct, frozen=True, kw_only=True):
    prefix: str = ""
    timestamps: bool = False
    patterns: dict[int, str] = {}  # file names, by stream
    folder: str | None = None
    only_ranks: tuple[range, ...] = (range(MAX_RANKS),)
    exit_codes: bool = False
    verbose: bool = False
    quiet: bool = False


class Request(Struct, frozen=True, kw_only=True):
    spec: JobSpec
    placement: Placement
    display: Display = Display()
    parcels: dict[str, BinaryIO] = {}  # by digest


def window_for(ranks: int) -> int:
    """How much of each output stream may be under way, so that memory is bounded for any job."""
    return max(32 << 10, min(1 << 20, (8 << 20) // ranks))
