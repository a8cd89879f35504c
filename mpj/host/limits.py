"""Soft resource limits: read the caller's, and start a process with them on any node."""

from __future__ import annotations

import resource

# Each limit's flag of `ulimit`, and the unit in which bash shows it.
_ULIMIT = {
    "AS": ("v", 1024),
    "CORE": ("c", 1024),
    "CPU": ("t", 1),
    "DATA": ("d", 1024),
    "FSIZE": ("f", 1024),
    "MEMLOCK": ("l", 1024),
    "MSGQUEUE": ("q", 1),
    "NICE": ("e", 1),
    "NOFILE": ("n", 1),
    "NPROC": ("u", 1),
    "RSS": ("m", 1024),
    "RTPRIO": ("r", 1),
    "RTTIME": ("R", 1),
    "SIGPENDING": ("i", 1),
    "STACK": ("s", 1024),
}
_NUMBERS = {name: getattr(resource, f"RLIMIT_{name}") for name in _ULIMIT}
_SIZED_BY_MEMORY = ("NPROC", "SIGPENDING")  # their defaults differ between any two kinds of machine


def current() -> dict[str, int]:
    return {name: resource.getrlimit(number)[0] for name, number in _NUMBERS.items()}


def capped(wanted: dict[str, int]) -> dict[str, int]:
    """The nearest to `wanted` that this process's hard limits allow."""
    return {
        name: min(soft, resource.getrlimit(_NUMBERS[name])[1], key=lambda limit: limit % 2**64)  # no limit is -1
        for name, soft in wanted.items()
        if name in _NUMBERS
    }


def shortfalls(wanted: dict[str, int]) -> list[str]:
    """Describe each of these limits that cannot be had, as in `ulimit -s 8192 (not unlimited)`."""
    return [
        f"ulimit -{_ULIMIT[name][0]} {_shown(name, soft)} (not {_shown(name, wanted[name])})"
        for name, soft in capped(wanted).items()
        if soft != wanted[name] and name not in _SIZED_BY_MEMORY
    ]


def apply(limits: dict[str, int], pid: int = 0) -> None:
    """Give these soft limits to a process that has our hard ones."""
    for name, soft in limits.items():
        resource.prlimit(pid, _NUMBERS[name], (soft, resource.getrlimit(_NUMBERS[name])[1]))


def _shown(name: str, limit: int) -> str:
    return "unlimited" if limit == resource.RLIM_INFINITY else str(limit // _ULIMIT[name][1])
