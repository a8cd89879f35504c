"""Host files and host lists: `host`, `host:4`, `host slots=4`, `user@host`, `node[01-04]`, `[::1]:2`, `^host`."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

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
_LIST_ITEM = r"(?:\[[^\[\]]*\]|binding=\S*|[^,])+"
_C_COMMENT = r"#[^\r\n]*|//[^\r\n]*|/\*.*?(?:\*/|\Z)"
_KEYS = {
    **dict.fromkeys(("slots", "cpu", "count"), "slots"),
    **dict.fromkeys(("max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max"), "max"),
    **dict.fromkeys(("user", "username", "user_name"), "user"),
    "port": "port",
    "binding": "binding",
}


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
    return merged(entries_of_file(text, where))


def parse_list(text: str, where: str) -> list[Host]:
    return merged(_read([(where, text)], where, 1))


def entries_of_file(text: str, where: str) -> list[Host]:
    """The entries in their order, with repeats. Those with no slots are left out, and so are hosts after a `^`."""
    if "/" in text:  # Open MPI takes C's comments too
        text = re.sub(_C_COMMENT, lambda comment: re.sub(r"[^\r\n]+", " ", comment[0]), text, flags=re.DOTALL)
    return _read(((f"{where}:{line}", content) for line, content in lines_of(text)), where, 0)


def entries_of_list(text: str, where: str) -> list[Host]:
    return _read([(where, text)], where, 0)


def single(text: str) -> Host:
    """One host, with a user if wanted. Raises ValueError."""
    if len(hosts := list(itertools.islice(_entries(text, 1), 2))) != 1:
        raise ValueError(f"{quoted(text)} is not one host")
    return hosts[0]


def relative(text: str, hosts: list[Host]) -> Host | None:
    """The host that Open MPI's `+n0` stands for, or None if `text` is a name. Raises ValueError."""
    if not text.startswith("+"):
        return None
    if not text.lower().startswith("+n"):
        raise ValueError(f"{quoted(text)} is not a host's number such as +n0; empty nodes (+e) are not tracked")
    if (index := number(text[2:], "the host's number", 0, MAX_RANKS)) >= len(hosts):
        raise ValueError(f"{text} counts from 0 in a host file or allocation, and there are {len(hosts)} such hosts")
    return hosts[index]


def merged(entries: list[Host], only_neighbours: bool = False) -> list[Host]:
    """A repeated host adds slots; one with no count adds one. Hydra joins `only_neighbours`, and so keeps the order."""
    hosts: list[Host] = []
    latest: dict[str, int] = {}
    for host in entries:
        index = latest.get(host.name.lower())
        if index is None or (only_neighbours and index != len(hosts) - 1):
            latest[host.name.lower()] = len(hosts)
            hosts.append(host)
        else:
            hosts[index] = _added(hosts[index], host)
    return hosts


def _read(lines: Iterable[tuple[str, str]], where: str, least_slots: int) -> list[Host]:
    entries: list[Host] = []
    excluded: set[str] = set()
    users: dict[str, str] = {}
    total = 0
    for place, line in lines:
        try:
            for host in _entries(line.removeprefix("^"), least_slots):
                total += host.slots or 1
                if total > MAX_RANKS:
                    raise ValueError(f"the slots so far are past the limit of {MAX_RANKS:,} ranks")
                if host.user and (other := users.setdefault(host.name.lower(), host.user)) != host.user:
                    raise ValueError(f"{host.name} is given two users, {other} and {host.user}")
                if line.startswith("^"):
                    excluded.add(host.name.lower())
                entries.append(host)
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
    if not (kept := [host for host in entries if host.slots != 0 and host.name.lower() not in excluded]):
        raise UserError(f"{where} names no host{' that has a slot' * bool(entries)}")
    return kept


def _added(first: Host, second: Host) -> Host:
    return replace(
        first,
        slots=(first.slots or 1) + (second.slots or 1),
        max_slots=first.max_slots + second.max_slots if first.max_slots and second.max_slots else None,
        user=first.user or second.user,
        port=first.port or second.port,
        binding=first.binding or second.binding,
    )


def _entries(line: str, least_slots: int) -> Iterator[Host]:
    for item in re.findall(_LIST_ITEM, line):
        words = re.sub(r" ?([:=]) ?", r"\1", " ".join(item.split())).split()
        if words:
            yield from _entry(least_slots, *words)


def _entry(least_slots: int, first: str, *options: str) -> Iterator[Host]:
    found = re.fullmatch(_ENTRY, first)
    assert found
    given = {key: found[key] for key in ("slots", "user") if found[key] is not None}
    for option in options:
        key, equals, value = option.partition("=")
        if key.lower() == "ifhn":
            raise ValueError("ifhn= is not taken; write that name as the host, or choose the interface with -iface")
        if not equals:
            raise ValueError(f"{quoted(option)} is not slots=N or max_slots=N; give each host a line or a comma")
        if not (known := _KEYS.get(key.lower().replace("-", "_"))):
            raise ValueError(f"{quoted(option)} is not slots=N, max_slots=N, user=, port= or binding=")
        if given.setdefault(known, value) != value:
            raise ValueError(f"{key} is given twice")
    slots = number(given["slots"], "slots", least_slots, MAX_RANKS) if "slots" in given else None
    most = number(given["max"], "slots", 1 if slots else least_slots, MAX_RANKS) if "max" in given else None
    if slots and most and slots > most:
        raise ValueError(f"slots={slots} is more than max_slots={most}")
    if "user" in given and not re.fullmatch(_USER, given["user"]):
        raise ValueError(f"{quoted(given['user'])} is not a user name")
    port = number(given["port"], "the port", 1, 65535) if "port" in given else None
    for name in _expand(found["name"]):
        yield Host(
            host_name(name), most if slots is None else slots, most, given.get("user"), port, given.get("binding")
        )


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
