"""Tell at submission why a job could never run, even on an idle cluster whose nodes are all up."""

from collections.abc import Mapping

from mpj.core import units
from mpj.core.ranges import counted
from mpj.scheduler.allocation import Need, resources
from mpj.scheduler.policy.capacity import Capacity
from mpj.scheduler.policy.model import Node


def why_never(need: Need, nodes: Mapping[str, Node], max_time: float | None) -> str | None:
    if min(need.ranks, need.cpus, need.nodes or 1) < 1 or need.gpus < 0 or (need.nodes or 1) > need.ranks:
        return f"{counted(need.ranks, 'rank')} cannot be spread over {counted(need.nodes or 1, 'node')}"
    if need.memory < 0:
        return "it asks for less than no memory"
    if max_time and (need.time_limit or 0) > max_time:
        return f"its time limit of {need.time_limit:g} s is above the cluster's of {max_time:g} s"
    for verb, hosts in [("prefers", need.prefer), ("requires", need.require), ("excludes", need.avoid)]:
        if unknown := [host for host in hosts if host not in nodes]:
            return f"it {verb} {unknown[0]}, which is not a node; `mpjctl nodes` lists them"
    avoided = set(need.avoid)
    allowed = [nodes[name] for name in need.require or nodes if name not in avoided]
    if not allowed:
        return "--exclude leaves it no node"
    if not all(node.cpus and (node.memory or not need.memory) for node in allowed):  # one of unknown size may fit it
        return None
    if Capacity.of(allowed).fits(need):
        return None
    each = resources(need.cpus, need.gpus, need.memory)
    spread = f", evenly over {counted(need.nodes, 'node')}" if need.nodes else ""
    have = counted(sum(node.cpus for node in allowed), "CPU") + f" and {counted(sum(n.gpus for n in allowed), 'GPU')}"
    have += f" on {counted(len(allowed), 'node')}, the largest with {max(node.cpus for node in allowed)}"
    if need.memory:
        have += f"; the most memory on one is {units.size(max(node.memory for node in allowed))}"
    whose = "the cluster has" if len(allowed) == len(nodes) else "the nodes that it may use have"
    return f"it needs {counted(need.ranks, 'rank')} of {each}{spread}, and {whose} {have}"
