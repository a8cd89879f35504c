"""The nodes that an administrator has drained: their jobs run on, and they get no new one. Kept in a file."""

import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from mpj.core.errors import BROKEN, UserError, printable, reason

log = logging.getLogger("mpjdaemon")


class Drain(Struct, frozen=True):
    user: str
    reason: str
    time: float

    def __str__(self) -> str:
        return "drained" + (self.user and f" by {self.user}") + (self.reason and f": {self.reason}")


class _File(Struct):
    version: Literal[1]
    nodes: dict[str, Drain]


class Drains:
    def __init__(self, path: Path | None = None) -> None:
        """Without a `path`, nothing is stored."""
        self._path = path
        self.by_node: dict[str, Drain] = {}
        if path and path.exists():
            try:
                self.by_node = msgspec.json.decode(path.read_bytes(), type=_File).nodes
            except (msgspec.DecodeError, UnicodeError) as error:
                advice = "remove it, and drain the nodes again"
                raise UserError(f"{path} is damaged, or from a later release ({error}); {advice}", BROKEN) from None

    def drain(self, hosts: Collection[str], nodes: Collection[str], drain: Drain) -> None:
        """Drain all of `hosts`, or none if one is not among the `nodes`."""
        _check(hosts, nodes)
        self._store(self.by_node | dict.fromkeys(hosts, drain))
        for host in hosts:
            log.info("node %s is %s", host, drain)

    def undrain(self, hosts: Iterable[str], nodes: Collection[str], user: str) -> None:
        """A node that has left the settings can be undrained too."""
        _check(wanted := set(hosts), {*nodes, *self.by_node})
        drained = wanted & self.by_node.keys()
        self._store({host: drain for host, drain in self.by_node.items() if host not in wanted})
        for host in sorted(drained):
            log.info("node %s is undrained by %s", host, user)

    def _store(self, by_node: dict[str, Drain]) -> None:
        if self._path:
            try:
                with (draft := self._path.with_suffix(".new")).open("wb") as file:
                    file.write(msgspec.json.encode(_File(1, by_node)))
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path)
            except OSError as error:
                raise UserError(f"nothing has changed: cannot write {self._path}: {reason(error)}", BROKEN) from None
        self.by_node = by_node


def _check(hosts: Iterable[str], nodes: Collection[str]) -> None:
    if unknown := [host for host in hosts if host not in nodes]:
        raise UserError(f"{printable(unknown[0])} is not a node, so nothing has changed; `mpjctl nodes` lists them")
