"""A job's nodes, and the Start message of each."""

import os

from mpj.core.messages import Start
from mpj.launcher.request import Request, window_for


class Nodes:
    def __init__(self, request: Request, of_host: list[int], local: bool) -> None:
        """`of_host` numbers the node of each host in the placement. `local` is a job with no other machine."""
        self._request = request
        self._of_host = of_host
        self._local = local
        self._job_id = os.urandom(6).hex()
        self._spec = Start.pack(request.spec)
        self.of_rank = [of_host[index] for index in request.placement.host_index]
        self.ranks: list[list[int]] = [[] for _ in set(of_host)]
        for rank, node in enumerate(self.of_rank):
            self.ranks[node].append(rank)
        self.names = [request.placement.host(ranks[0]) for ranks in self.ranks]

    def start(self, node: int, shares_stdin: bool) -> Start:
        placement = self._request.placement
        window = window_for(len(placement))
        return Start(self._job_id, self._spec, placement, self._of_host, node, shares_stdin, window)

    def locate(self, node: int, problem: str) -> str:
        return problem if self._local else f"on {self.names[node]}: {problem}"

    def explain_loss(self, node: int) -> str:
        return f"lost {self.names[node]}: the job's shepherd process there has gone"
