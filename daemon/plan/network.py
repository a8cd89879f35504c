"""Tell the MPI libraries which network interface and ports to use, in a job of several nodes."""

from collections import Counter

import psutil

from mpj.core.errors import UserError
from mpj.core.messages import Start
from mpj.core.spec import JobSpec
from mpj.host import linux
from mpj.net.addresses import is_loopback, source_for

_PORTS_PER_RANK = 2
_LAST_PORT = 65535


class Network:
    def __init__(self, spec: JobSpec, start: Start, ranks: list[int]) -> None:
        self._ports = start.placement.ports
        self._sharers = Counter(self._ports[rank] for rank in ranks)
        self._range = spec.port_range
        self.interface_variables = _interface_variables(spec.interface, start)

    def port_variables(self, rank: int) -> dict[str, str]:
        if port := self._ports[rank]:
            low, high = port, min(port + _PORTS_PER_RANK * self._sharers[port] - 1, _LAST_PORT)
        elif self._range:
            low, high = self._range
        else:
            return {}
        return {
            "UCX_TCP_PORT_RANGE": f"{low}-{high}",
            "FI_TCP_PORT_LOW_RANGE": str(low),
            "FI_TCP_PORT_HIGH_RANGE": str(high),
            "MPIR_CVAR_CH3_PORT_RANGE": f"{low}:{high}",
            **{f"OMPI_MCA_btl_tcp_port_min_{family}": str(low) for family in ("v4", "v6")},
            **{f"OMPI_MCA_btl_tcp_port_range_{family}": str(high - low + 1) for family in ("v4", "v6")},
        }


def _interface_variables(chosen: str | None, start: Start) -> dict[str, str]:
    interfaces = {name: [entry.address for entry in entries] for name, entries in psutil.net_if_addrs().items()}
    if chosen and chosen not in interfaces:
        raise UserError(f"-iface: there is no interface {chosen}, only {', '.join(interfaces)}")
    address = own_address(start)
    name = chosen or next((name for name, addresses in interfaces.items() if address in addresses), None)
    if not name:
        return {}
    variables = dict.fromkeys(
        ["FI_TCP_IFACE", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include"],
        name,
    )
    # Given only the loopback device, UCX looks for a route to an outside address, and aborts.
    if not any(map(is_loopback, interfaces[name])):
        variables["UCX_NET_DEVICES"] = ",".join([name.partition(":")[0], *linux.rdma_ports()])
    return variables


def own_address(start: Start) -> str | None:
    """This node's address for MPI: where the launcher reached it or, if that was loopback, its route to the others."""
    outside = [address for address in start.addresses if address and not is_loopback(address)]
    own = start.addresses[start.node]
    if own in outside:
        return own
    if outside:
        return source_for(outside[0])
    return "127.0.0.1" if all(start.addresses) else None
