"""Host files and host lists: `host`, `host:4`, `host slots=4`, `user@host`, `node[01-04]`, `[::1]:2`."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from mpj.core.errors import UserError
from mpj.core.limits import MAX_RANKS
from mpj.core.placement import Host

# Neither may start with a dash or hold a shell's syntax: both end up on ssh's command line.
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}"
_USER = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}"
_IPV6 = r"[0-9A-Fa-f:.]{2,45}(%[A-Za-z0-9_.-]{1,15})?"
_ENTRY = r"(?:(?P<user>.*)@)?(?P<name>\[[^\]:]*:[^\]]*\]|[^:]*|(?:[^:]*:){2}.*)(?::(?P<slots>[^:]*))?"
_RANGE = r"\[([^\[\]]*)\]"
_RUN = r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/[0-9]{1,9})?)?"
_LIST_ITEM = r"(?:\[[^\[\]]*\]|[^,])+"
_OPTIONS = {"slots": "slots", "cpu": "slots", "count": "slots", "max_slots": "max", "max-slots": "max"}


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number and without its comment."""
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content := content.partition("#")[0].replace("\ufeff", "").strip():  # `cat` keeps each file's BOM
            yield line, content


def host_name(text: str) -> str:
    """A checked name or address, without IPv6's brackets. Raises ValueError."""
    if re.fullmatch(_NAME, text):
        return text
    bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if re.fullmatch(_IPV6, bare):
        import ipaddress

        with contextlib.suppress(ValueError):
            ipaddress.IPv6Address(bare)
            return bare
    raise ValueError(f"{quoted(text)} is not a host name or address")


def number(text: str, what: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ValueError(f"{what} must be a whole number, not {quoted(text)}")
    if not least <= int(text) <= most:
        raise ValueError(f"{what} {text} is not between {least} and the limit of {most:,}")
    return int(text)


def quoted(text: str) -> str:
    return f"'{text[:60]}...'" if len(text) > 60 else f"'{text}'"


def parse_file(text: str, where: str) -> list[Host]:
    return _merge(((f"{where}:{line}", content) for line, content in lines_of(text)), where)


def parse_list(text: str, where: str) -> list[Host]:
    return _merge([(where, text)], where)


def _merge(lines: Iterable[tuple[str, str]], where: str) -> list[Host]:
    """A repeated host adds slots; one with no count adds one."""
    hosts: dict[str, Host] = {}
    total = 0
    for place, line in lines:
        try:
            for host in _entries(line):
                total += host.slots or 1
                if total > MAX_RANKS:
                    raise ValueError(f"the slots so far are past the limit of {MAX_RANKS:,} ranks")
                key = host.name.lower()
                hosts[key] = _added(hosts[key], host) if key in hosts else host
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
    if not hosts:
        raise UserError(f"{where} names no host")
    return list(hosts.values())


def _added(first: Host, second: Host) -> Host:
    if first.user and second.user and first.user != second.user:
        raise ValueError(f"{first.name} is given two users, {first.user} and {second.user}")
    most = first.max_slots + second.max_slots if first.max_slots and second.max_slots else None
    return Host(first.name, (first.slots or 1) + (second.slots or 1), most, first.user or second.user)


def _entries(line: str) -> Iterator[Host]:
    for item in re.findall(_LIST_ITEM, line):
        words = re.sub(r" ?([:=]) ?", r"\1", " ".join(item.split())).split()
        if words:
            yield from _entry(*words)


def _entry(first: str, *options: str) -> Iterator[Host]:
    found = re.fullmatch(_ENTRY, first)
    assert found
    counts = {"slots": found["slots"]} if found["slots"] is not None else {}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals or key.lower() not in _OPTIONS:
            raise ValueError(f"{quoted(option)} is not slots=N or max_slots=N; give each host a line or a comma")
        if counts.setdefault(_OPTIONS[key.lower()], value) != value:
            raise ValueError(f"{key} is given twice")
    slots, most = (number(counts[key], "slots", 1, MAX_RANKS) if key in counts else None for key in ("slots", "max"))
    if slots and most and slots > most:
        raise ValueError(f"slots={slots} is more than max_slots={most}")
    user = found["user"]
    if user is not None and not re.fullmatch(_USER, user):
        raise ValueError(f"{quoted(user)} is not a user name")
    for name in _expand(found["name"]):
        yield Host(host_name(name), slots or most, most, user)


def _expand(name: str) -> Iterable[str]:
    if ":" in name or "[" not in name:
        return [name]
    pieces = re.split(_RANGE, name)
    host_name("0".join(pieces[::2]))
    count = 1
    for inside in pieces[1::2]:  # a huge range would be built before it could be measured
        runs = [re.fullmatch(_RUN, run) for run in inside.split(",")]
        if not all(runs):
            raise ValueError(f"{quoted(name)} is not a host range; write one such as node[01-04,07]")
        count *= sum(abs(int(run[2] or run[1]) - int(run[1])) + 1 for run in runs if run)
        if count > MAX_RANKS:
            raise ValueError(f"{quoted(name)} is past the limit of {MAX_RANKS:,} hosts")

    # NodeSet would take digits beside a bracket for part of its bounds, and make 93 hosts of n1[8-10].
    from ClusterShell.RangeSet import RangeSet, RangeSetException

    try:
        choices = [RangeSet(piece).striter() if index % 2 else [piece] for index, piece in enumerate(pieces)]
        return map("".join, itertools.product(*choices))
    except RangeSetException as error:
        raise ValueError(f"{quoted(name)} is not a host range ({error})") from None
