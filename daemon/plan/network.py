"""Tell the MPI libraries which network interface to use, in a job of several nodes."""

import psutil

from mpj.core.errors import UserError
from mpj.core.messages import Start
from mpj.host import linux
from mpj.net.addresses import is_loopback, source_for


def interface_variables(chosen: str | None, start: Start) -> dict[str, str]:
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
