"""Set CUDA_VISIBLE_DEVICES for -gpus-per-proc, and torchrun's variables for --torch-env."""

import socket

from mpj.core.errors import UserError
from mpj.core.ranges import counted
from mpj.daemon.plan.environment import VISIBLE_GPUS
from mpj.daemon.plan.plan import Plan
from mpj.host import linux


def check(plan: Plan) -> None:
    """Raise UserError if this node has too few GPUs for its ranks."""
    each = plan.spec.gpus_per_rank
    if each and plan.ranks and each * len(plan.ranks) > (have := len(_gpus(plan, plan.ranks[0]))):
        need = f"{counted(each * len(plan.ranks), 'GPU')} for {counted(len(plan.ranks), 'rank')}"
        raise UserError(f"-gpus-per-proc {each} needs {need}, and {have} can be seen; see {VISIBLE_GPUS}")


def variables(plan: Plan, local_rank: int) -> dict[str, str]:
    env, rank = {}, plan.ranks[local_rank]
    if each := plan.spec.gpus_per_rank:
        env[VISIBLE_GPUS] = ",".join(_gpus(plan, rank)[local_rank * each :][:each])
    if plan.spec.torch_env:
        numbers = {"RANK": rank, "WORLD_SIZE": len(plan.node_of_rank), "GROUP_RANK": plan.start.node}
        numbers |= {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": len(plan.ranks)}
        env |= {name: str(number) for name, number in numbers.items()}
    return env


def torch_master(plan: Plan) -> dict[str, str]:
    """MASTER_ADDR and MASTER_PORT for torch.distributed, chosen on rank 0's node, unless a flag has set them."""
    if not (plan.spec.torch_env and 0 in plan.ranks):
        return {}
    from mpj.daemon.plan.network import own_address

    address = own_address(plan.start) if len(plan.start.addresses) > 1 else None
    with socket.socket() as probe:
        probe.bind(("", 0))
        chosen = {"MASTER_ADDR": address or "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    return {name: plan.spec.sections[0].env.get(name, value) for name, value in chosen.items()}


def _gpus(plan: Plan, rank: int) -> list[str]:
    listed = plan.env(plan.appnums[rank]).get(VISIBLE_GPUS, plan.spec.environ.get(VISIBLE_GPUS))
    if listed is None:
        return [str(number) for number in range(linux.gpu_count())]
    return list(filter(None, map(str.strip, listed.split(","))))
