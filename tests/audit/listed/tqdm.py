"""tqdm: defaults from variables, the lock of its bars, and a bar that is left open."""

from tqdm import tqdm
from tqdm.auto import trange

from probe import comm, rank, report

CHANGES = [{"env": {"TQDM_UNIT": "step"}}]

with tqdm.get_lock():  # one that the ranks had in common would keep the second from the barrier
    comm.Barrier()
report(numbers=list(trange(3, disable=True)))
bar = tqdm(total=3, file=open(f"{rank}.txt", "w"), bar_format="{n} {unit}", mininterval=60)
bar.update(2)
report(unit=bar.unit)
