"""torch: its generator, its threads and their CPUs, autograd, a loader's worker, and its settings."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from probe import rank, report

CHANGES = [{"env": {"OMP_NUM_THREADS": "2"}}, {"env": {"PYTORCH_JIT": "0", "TORCH_DISTRIBUTED_DEBUG": "INFO"}}]


def tidy_worker(_):
    """LLVM's OpenMP makes this file after a fork. A worker ends without exit(), and leaves it under any launcher."""
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").unlink(missing_ok=True)


report(seed=torch.initial_seed(), draw=torch.rand(2).tolist(), weights=nn.Linear(2, 1).weight.tolist())
report(unseeded=torch.Generator().initial_seed(), order=[int(n) for n in DataLoader(range(30), shuffle=True)])
report(threads=torch.get_num_threads(), between=torch.get_num_interop_threads(), gpu=torch.cuda.is_available())
report(jit=bool(torch.jit._state._enabled), debug=dist.get_debug_level())
report(classes=[optim.SGD, DistributedDataParallel])

torch.manual_seed(1)
model = nn.Linear(3, 1)
model(torch.rand(4, 3)).sum().backward()
report(gradient=model.weight.grad.tolist(), total=torch.ones(10**6).sum().item())
own_cpus = os.sched_getaffinity(0)
report(on_own_cpus=all(os.sched_getaffinity(int(thread)) <= own_cpus for thread in os.listdir("/proc/self/task")))
loader = DataLoader(range(4), batch_size=2, num_workers=1, worker_init_fn=tidy_worker)
report(loaded=[batch.tolist() for batch in loader])
with open(f"{rank}.weights", "w") as file:
    print(model.weight.tolist(), file=file)
