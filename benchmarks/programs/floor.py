"""The floor: `floor.py RANKS PROGRAM` prints how long ranks take when a parent that has made the program's imports only
forks them and answers PMI. Nothing is started, sent, relayed or watched, and ranks leave right after MPI_Finalize.
"""

import gc
import importlib.util
import os
import selectors
import socket
import sys
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
size, source = int(sys.argv[1]), Path(sys.argv[2]).read_text()
exec("\n".join(line for line in source.splitlines() if line.startswith("import ")))
importlib.util.find_spec("mpi4py.MPI")  # which loads the MPI library
gc.freeze()

values = {"PMI_process_mapping": f"(vector,(0,1,{size}))"}
replies = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "get_my_kvsname": f"my_kvsname kvsname=floor{os.getpid()}",
    "get_universe_size": f"universe_size size={size}",
    "put": "put_result",
    "finalize": "finalize_ack",
}
start, ranks, arrived = time.perf_counter(), selectors.DefaultSelector(), []
for rank in range(size):
    ours, theirs = socket.socketpair()
    if not os.fork():
        numbers = {"PMI_FD": theirs.detach(), "PMI_RANK": rank, "PMI_SIZE": size}
        numbers |= {"MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": size}
        os.environ.update({name: str(number) for name, number in numbers.items()})
        exec(source + "\nMPI.Finalize()", {})
        os._exit(0)
    theirs.close()
    ranks.register(ours, selectors.EVENT_READ)

while ranks.get_map():
    for key, _ in ranks.select():
        request = dict(word.split("=", 1) for word in key.fileobj.recv(4096).decode().split())
        if not request:
            ranks.unregister(key.fileobj)
        elif request["cmd"] == "barrier_in":
            arrived.append(key.fileobj)
            if len(arrived) == size:
                for sock in arrived:
                    sock.send(b"cmd=barrier_out rc=0\n")
                arrived = []
        elif request["cmd"] == "get":
            found = f"rc=0 value={values[request['key']]}" if request["key"] in values else "rc=1"
            key.fileobj.send(f"cmd=get_result {found}\n".encode())
        else:
            values[request.get("key")] = request.get("value")
            key.fileobj.send(f"cmd={replies[request['cmd']]} rc=0\n".encode())
assert not any(os.wait()[1] for _ in range(size))
print(time.perf_counter() - start)
