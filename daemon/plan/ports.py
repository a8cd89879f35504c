"""Tell the MPI libraries which ports each rank may listen on, from the conf or from `--port-range`."""

from collections import Counter
from functools import cached_property

from mpj.core.messages import Start
from mpj.net.addresses import is_loopback

_PORTS_PER_RANK = 2
_LAST_PORT = 65535


class Ports:
    def __init__(self, port_range: tuple[int, int] | None, start: Start, node_of_rank: list[int]) -> None:
        self._range = port_range
        self._start = start
        self._node_of_rank = node_of_rank

    def variables(self, rank: int) -> dict[str, str]:
        if not (self._range or self._start.placement.ports[rank]):
            return {}
        ports, own = self._allowed[rank], self._shares[rank]
        return {
            "UCX_TCP_PORT_RANGE": f"{ports[0]}-{ports[-1]}",
            "FI_TCP_PORT_LOW_RANGE": str(own[0]),
            "FI_TCP_PORT_HIGH_RANGE": str(own[-1]),
            "MPIR_CVAR_CH3_PORT_RANGE": f"{ports[0]}:{ports[-1]}",
            **{f"OMPI_MCA_btl_tcp_port_min_{family}": str(ports[0]) for family in ("v4", "v6")},
            **{f"OMPI_MCA_btl_tcp_port_range_{family}": str(len(ports)) for family in ("v4", "v6")},
        }

    @cached_property
    def _allowed(self) -> dict[int, range]:
        """The ports of each rank on this machine, which may hold several of the job's nodes."""
        machines = ["loopback" if address and is_loopback(address) else address for address in self._start.addresses]
        here = {self._start.node}
        if machine := machines[self._start.node]:
            here = {node for node, other in enumerate(machines) if other == machine}
        places = {
            rank: (node, self._start.placement.ports[rank])
            for rank, node in enumerate(self._node_of_rank)
            if node in here
        }
        sharers = Counter(places.values())
        allowed = {}
        for rank, (node, port) in places.items():
            if port:
                allowed[rank] = range(port, min(port + _PORTS_PER_RANK * sharers[node, port], _LAST_PORT + 1))
            elif self._range:
                allowed[rank] = range(self._range[0], self._range[1] + 1)
        return allowed

    @cached_property
    def _shares(self) -> dict[int, range]:
        """The same ports, divided so that no two ranks have one in common, wherever there are enough.

        libfabric binds a random port of its range with SO_REUSEADDR and listens on it later. Two ranks can
        therefore bind the same port, and the second to listen fails instead of trying another.
        """
        groups: list[list[int]] = []  # of ranks whose ranges overlap
        stop = 0
        for rank, ports in sorted(self._allowed.items(), key=lambda item: item[1].start):
            if ports.start >= stop:
                groups.append([])
            groups[-1].append(rank)
            stop = max(stop, ports.stop)
        shares = {}
        for ranks in groups:
            ports = range(self._allowed[ranks[0]].start, max(self._allowed[rank].stop for rank in ranks))
            for index, rank in enumerate(ranks):
                shares[rank] = ports[index * len(ports) // len(ranks) : (index + 1) * len(ports) // len(ranks)] or ports
        return shares
