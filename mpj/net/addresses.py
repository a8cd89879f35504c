"""Resolve host names, and tell whether an address belongs to this machine."""

import asyncio
import contextlib
import ipaddress
import socket


def shown(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether this is a loopback address or a name for one. No look-up is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().partition(".")[0] in ("localhost", "ip6-localhost", "localhost6")


def is_mine(address: str) -> bool:
    """Whether this machine has the address. No packet is sent."""
    return is_loopback(address) or source_for(address) == address


def source_for(address: str) -> str | None:
    """The address from which this machine would reach another. No packet is sent."""
    try:
        family, *_, target = socket.getaddrinfo(address.encode(), 9, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError:
        return None


async def resolve(host: str) -> list[str]:
    """A host's addresses, or an empty list if the name is unknown."""
    with contextlib.suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def resolve_all(hosts: list[str]) -> dict[str, list[str]]:
    return dict(zip(hosts, await asyncio.gather(*map(resolve, hosts)), strict=True))
