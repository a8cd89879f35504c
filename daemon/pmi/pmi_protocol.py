"""PMI-1's text protocol, with no I/O: bytes to requests, and replies to bytes.

A request is one line of `key=value` words, the first being `cmd`. Spawn alone takes several lines, from
`mcmd=spawn` to `endcmd`. The specification is Flux RFC 13, with MPICH's `src/pmi/maint/pmi-1.*.txt`.
"""

import re

Request = dict[str, bytes]

MAX_REQUEST = 16 << 20  # a barrier's group lists its ranks
_WORD = re.compile(rb"([^ =]+)=((?:\\.|[^ ])*)")  # a backslash keeps a space inside a value


class ProtocolError(Exception):
    """A rank has sent what is not PMI-1. The text names it."""


class Parser:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._searched = 0

    def feed(self, data: bytes) -> list[Request]:
        self._buffer += data
        requests = []
        while True:
            several = self._buffer.startswith(b"mcmd=")
            last = b"\nendcmd\n" if several else b"\n"
            end = self._buffer.find(last, max(self._searched - len(last), 0))
            if end < 0:
                break
            text = bytes(self._buffer[:end])
            del self._buffer[: end + len(last)]
            self._searched = 0
            requests.append(_parse(text, several))
        self._searched = len(self._buffer)
        if self._searched > MAX_REQUEST:
            raise ProtocolError(f"a request longer than {MAX_REQUEST >> 20} MiB")
        return requests


def _parse(text: bytes, several_lines: bool) -> Request:
    pairs = [line.partition(b"=")[::2] for line in text[1:].split(b"\n")] if several_lines else _WORD.findall(text)
    request = {key.decode("latin-1"): value for key, value in pairs}
    if "cmd" not in request:
        raise ProtocolError(f"{text[:60]!r}, which is not a request")
    return request


def reply(command: str, **fields: bytes | str | int) -> bytes:
    words = [b"cmd=" + command.encode()]
    for key, value in fields.items():
        words.append(key.encode() + b"=" + (value if isinstance(value, bytes) else str(value).encode()))
    return b" ".join(words) + b"\n"


def process_mapping(node_of_rank: list[int]) -> bytes:
    """`(vector,(first node,nodes,ranks on each),...)`. A client repeats the vector until every rank is placed."""
    numbers: dict[int, int] = {}
    nodes = [numbers.setdefault(node, len(numbers)) for node in node_of_rank]
    runs: list[list[int]] = []
    for node in nodes[: _period(nodes)] if len(numbers) > 1 else nodes:
        if runs and runs[-1][0] == node:
            runs[-1][1] += 1
        else:
            runs.append([node, 1])
    blocks: list[list[int]] = []
    for node, length in runs:
        if blocks and blocks[-1][2] == length and blocks[-1][0] + blocks[-1][1] == node:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, length])
    return f"(vector,{','.join('({},{},{})'.format(*block) for block in blocks)})".encode()


def _period(items: list[int]) -> int:
    """The length of the shortest beginning whose repetition gives `items` (Knuth-Morris-Pratt's borders)."""
    borders = [0]
    for item in items[1:]:
        border = borders[-1]
        while border and item != items[border]:
            border = borders[border - 1]
        borders.append(border + (item == items[border]))
    return len(items) - borders[-1]
