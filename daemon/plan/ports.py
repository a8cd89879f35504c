"""Tell the MPI libraries which ports each rank may listen on, from the conf or from `--port-range`."""

from collections import Counter

from mpj.core.messages import Start
from mpj.net.addresses import is_loopback

_PORTS_PER_RANK = 2
_LAST_PORT = 65535


def port_variables(given: tuple[int, int] | None, start: Start, node_of_rank: list[int]) -> dict[int, dict[str, str]]:
    """The variables of each rank on this machine whose ports are limited."""
    allowed = allowed_ports(given, start, node_of_rank)
    return {rank: _variables(allowed[rank], share) for rank, share in _divide(allowed).items()}


def allowed_ports(given: tuple[int, int] | None, start: Start, node_of_rank: list[int]) -> dict[int, range]:
    """The ports of each rank on this machine whose ports are limited, in the order of the ranks."""
    if not (given or any(start.placement.ports)):
        return {}
    here = _nodes_on_this_machine(start)
    places = {rank: (node, start.placement.ports[rank]) for rank, node in enumerate(node_of_rank) if node in here}
    sharers = Counter(places.values())
    allowed = {}
    for rank, (node, port) in places.items():
        if port:
            allowed[rank] = range(port, min(port + _PORTS_PER_RANK * sharers[node, port], _LAST_PORT + 1))
        elif given:
            allowed[rank] = range(given[0], given[1] + 1)
    return allowed


def _nodes_on_this_machine(start: Start) -> set[int]:
    own = start.addresses[start.node]
    if is_loopback(own):
        return {node for node, address in enumerate(start.addresses) if is_loopback(address)}
    return {node for node, address in enumerate(start.addresses) if address == own} if own else {start.node}


def _divide(allowed: dict[int, range]) -> dict[int, range]:
    """The same ports, divided so that no two ranks have one in common, wherever there are enough.

    libfabric binds a random port of its range with SO_REUSEADDR and listens on it later. Two ranks can
    therefore bind the same port, and the second to listen fails instead of trying another.
    """
    groups: list[list[int]] = []  # of ranks whose ranges overlap
    stop = 0
    for rank, ports in sorted(allowed.items(), key=lambda item: item[1].start):
        if ports.start >= stop:
            groups.append([])
        groups[-1].append(rank)
        stop = max(stop, ports.stop)
    shares = {}
    for ranks in groups:
        ports = range(allowed[ranks[0]].start, max(allowed[rank].stop for rank in ranks))
        for index, rank in enumerate(ranks):
            shares[rank] = ports[index * len(ports) // len(ranks) : (index + 1) * len(ports) // len(ranks)] or ports
    return shares


def _variables(ports: range, share: range) -> dict[str, str]:
    return {
        "UCX_TCP_PORT_RANGE": f"{ports[0]}-{ports[-1]}",
        "FI_TCP_PORT_LOW_RANGE": str(share[0]),
        "FI_TCP_PORT_HIGH_RANGE": str(share[-1]),
        "MPIR_CVAR_CH3_PORT_RANGE": f"{ports[0]}:{ports[-1]}",
        **{f"OMPI_MCA_btl_tcp_port_min_{family}": str(ports[0]) for family in ("v4", "v6")},
        **{f"OMPI_MCA_btl_tcp_port_range_{family}": str(len(ports)) for family in ("v4", "v6")},
    }
