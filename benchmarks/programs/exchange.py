"""With no MPI library, a rank puts a key of MPI's size by PMI, meets the others, and gets all of theirs."""

import os

channel, rank, size = (int(os.environ[f"PMI_{name}"]) for name in ("FD", "RANK", "SIZE"))


def ask(request):
    os.write(channel, f"cmd={request}\n".encode())
    return os.read(channel, 4096).split()


ask("init pmi_version=1 pmi_subversion=1")
ask(f"put kvsname=any key=card-{rank} value={rank:0400}")
ask("barrier_in")
for other in range(size):
    assert f"value={other:0400}".encode() in ask(f"get kvsname=any key=card-{other}")
ask("finalize")
