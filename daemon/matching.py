"""Decide which of a job's host names refer to this node."""

import os

from mpj.net.addresses import is_loopback, is_mine


def own_hosts(hosts: dict[str, list[str]], only_address: str | None, asked_locally: bool) -> list[str]:
    """The names in `hosts` that mean this node. It maps each to its addresses, so only the asker does look-ups.

    A loopback address means this machine only if the asker is on it.
    """

    def matches(name: str, addresses: list[str]) -> bool:
        usable = [address for address in addresses if asked_locally or not is_loopback(address)]
        named = is_own_name(name) and not is_loopback(name)
        if not only_address:
            return named or any(map(is_mine, usable))
        # Debian gives a machine's own name the address 127.0.1.1, which says nothing about its interfaces.
        vague = all(map(is_loopback, addresses)) and not is_loopback(only_address)
        return only_address in usable or (named and vague)

    return [name for name, addresses in hosts.items() if matches(name, addresses)]


def is_own_name(name: str) -> bool:
    """Whether this is our host name, short or full. Full names that differ in their domain are different hosts."""
    theirs, ours = name.lower().rstrip("."), os.uname().nodename.lower()
    return theirs in (ours, ours.partition(".")[0]) or theirs.partition(".")[0] == ours
