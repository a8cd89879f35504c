"""Parse MPJ Express's mpjdev.conf, which has a `host@port@rank` line for each rank."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from mpj.core.errors import UserError
from mpj.core.hosts import host_name, number, quoted
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Placement
from mpj.core.ranges import counted, named

_MAX_PORT = 65535
_HEADER = ("the rank count", "the protocol switch limit")
_ONE_LINE_START = "#temp line;"
_NUMBER_OR_ENTRY = r"[0-9]+$|[^\s@]+\s*@\s*[0-9]"


class Conf(NamedTuple):
    placement: Placement
    lines: list[int]  # where each rank was written


def parse(text: str, where: str) -> Conf:
    header: list[tuple[int, int]] = []
    places: dict[int, tuple[str, int, int]] = {}
    names: dict[str, str] = {}
    for line, entry in _entries(text):
        try:
            if not places and len(header) < 2 and entry.isdigit():
                header.append((line, number(entry, _HEADER[len(header)], 0, 10**18 if header else MAX_RANKS)))
                continue
            host, port, rank = _fields(entry)
            if rank in places:
                raise ValueError(f"rank {rank} is already on line {places[rank][2]}")
            if host not in names:
                names[host] = host_name(host)
            places[rank] = names[host], port, line
        except ValueError as error:
            raise UserError(f"{where}:{line}: {error}") from None
    size = len(places)
    if not size:
        raise UserError(f"{where} has no host@port@rank line")
    if header and header[0][1] != size:
        line, count = header[0]
        raise UserError(f"{where}:{line}: the count says {counted(count, 'rank')}, but the file has {size:,}")
    if (last := max(places)) >= size:
        missing = [rank for rank in range(size) if rank not in places]
        more = f" or {len(missing) - 20:,} more" * (len(missing) > 20)
        raise UserError(
            f"{where}:{places[last][2]}: rank {last} is past the end, and no line has {named('rank', missing[:20])}"
            f"{more}; ranks must be 0..{size - 1}, each once"
        )
    ordered = [places[rank] for rank in range(size)]
    return Conf(Placement.of((host, port) for host, port, _ in ordered), [line for _, _, line in ordered])


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Yield each bare number and entry, with its line.

    MPJ Express also writes the whole file on one line, comments included, with `;` for each newline. Only in such
    a line does a comment end before the line does, since elsewhere `#` may have been put before old entries.
    """
    rows = io.StringIO(text.replace("\ufeff", ""), newline=None).readlines()
    only_one = sum("@" in row for row in rows) == 1
    for line, row in enumerate(rows, 1):
        whole_file = (only_one and "@" in row) or row.lstrip().startswith(_ONE_LINE_START)
        in_comment = False
        for piece in map(str.strip, row.split(";")):
            if in_comment and not re.match(_NUMBER_OR_ENTRY, piece):
                continue
            entry, mark, _ = piece.partition("#")
            if entry:
                yield line, entry.rstrip()
            if (in_comment := bool(mark)) and (entry or not whole_file):
                break


def _fields(entry: str) -> tuple[str, int, int]:
    """MPJ Express also writes host@readport@writeport@rank, with or without @debugport."""
    host, *fields = [field.strip() for field in entry.split("@", 5)]
    if not 2 <= len(fields) <= 4:
        raise ValueError(f"expected host@port@rank, not {quoted(entry)}")
    rank = fields.pop(1 if len(fields) == 2 else 2)
    ports = [number(port, "the port", 0, _MAX_PORT) for port in fields]
    return host, ports[0], number(rank, "the rank", 0, MAX_RANKS - 1)
