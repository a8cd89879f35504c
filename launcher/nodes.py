"""A job's nodes, and the Start message of each."""

import os
from typing import TYPE_CHECKING, NamedTuple

from mpj.core.messages import Start
from mpj.launcher.request import Request, window_for

if TYPE_CHECKING:
    from mpj.launcher.ssh import Child
    from mpj.net.stream import Stream


class Link(NamedTuple):
    """The way to one node."""

    stream: "Stream"
    remote: bool = False
    address: str = ""  # where it was reached
    child: "Child | None" = None

    def explain_loss(self) -> str:
        if said := self.child and self.child.last_words():
            return said
        return "its daemon, shepherd or connection has gone" if self.remote else "the job's shepherd there has gone"


class Nodes:
    def __init__(self, request: Request, of_host: list[int]) -> None:
        """`of_host` numbers the node of each host in the placement."""
        self._request = request
        self._of_host = of_host
        self._job_id = os.urandom(6).hex()
        self._spec = Start.pack(request.spec)
        self.of_rank = [of_host[index] for index in request.placement.host_index]
        self.ranks: list[list[int]] = [[] for _ in set(of_host)]
        for rank, node in enumerate(self.of_rank):
            self.ranks[node].append(rank)
        self.names = [request.placement.host(ranks[0]) for ranks in self.ranks]

    def start(self, node: int, remote: bool = False, addresses: list[str] | None = None) -> Start:
        request = self._request
        reads = request.spec.stdin_rank is not None and self.of_rank[request.spec.stdin_rank] == node
        return Start(
            job_id=self._job_id,
            spec_json=self._spec,
            placement=request.placement,
            node_of_host=self._of_host,
            node=node,
            # A rank outside the terminal's session could take what is typed to the shell, so that is relayed.
            shares_stdin=reads and not remote and not os.isatty(0),
            window=window_for(len(request.placement)),
            lease=request.route.lease if remote else None,
            addresses=addresses or [],
        )

    def start_all(self, links: list[Link]) -> None:
        addresses = [link.address for link in links]
        for node, link in enumerate(links):
            link.stream.send(self.start(node, link.remote, addresses))
            if link.remote:
                link.stream.keep_lease(self._request.route.lease)
