"""An MPI program that makes seeded random calls and prints what each rank got: `random_calls.py FIRST_SEED COUNT`.

Every rank draws the same numbers, so all know the whole plan. Only what MPI's rules fix is printed.
"""

import random
import sys

import numpy as np
from mpi4py import MPI


class Note:
    """One of the program's own classes, to be pickled."""

    def __init__(self, *fields):
        self.fields = fields

    def __add__(self, other):
        assert type(other) is Note
        return Note(*self.fields, *other.fields)

    def __repr__(self):
        return f"Note{self.fields}"


def values(comm, draw, count, dtype="i8"):
    return np.random.default_rng([draw.getrandbits(30), comm.rank]).integers(1, 9, count).astype(dtype)


def seen(status, datatype=MPI.INT64_T):
    return status.source, status.tag, status.Get_count(datatype)


def pairs(comm, draw):
    """Messages between pairs, which are received in another order where their tags allow it."""
    plan = [
        (draw.randrange(comm.size), draw.randrange(comm.size), draw.randrange(3), draw.choice([0, 1, 7, 20_000]))
        for _ in range(draw.randint(1, 12))
    ]
    sends = []
    for number, (source, dest, tag, count) in enumerate(plan):
        start, data = draw.choice([comm.Isend, comm.Issend]), values(comm, draw, count) + number
        if source == comm.rank:
            sends.append(start(data, dest, tag))
    found = []
    for source, dest, tag, _ in draw.sample(plan, len(plan)):
        how, status, room = draw.randrange(4), MPI.Status(), np.zeros(20_000, "i8")
        if dest != comm.rank:
            continue
        if how == 0:
            comm.Probe(source, tag, status)
            found.append(seen(status))
        if how == 1:
            comm.Mprobe(source, tag).Recv(room, status)
        elif how == 2:
            request = comm.Irecv(room, source, tag)
            while not request.Test(status):
                pass
        else:
            comm.Recv(room, source, tag, status)
        found.append((*seen(status), int(room.sum())))
    MPI.Request.Waitall(sends)
    return found


def wildcards(comm, draw):
    """Any source may come first, but each one's messages keep their order."""
    root, count = draw.randrange(comm.size), draw.randint(1, 4)
    sends = [comm.isend(Note(comm.rank, index), root, count - index) for index in range(count)]
    by_source = {}
    for _ in range(count * comm.size if comm.rank == root else 0):
        note = comm.recv(status=(status := MPI.Status()))
        by_source.setdefault(status.source, []).append((status.tag, note))
    MPI.Request.waitall(sends)
    return sorted(by_source.items())


def request_families(comm, draw):
    rooms = np.zeros((comm.size, 2), "i8")
    requests = [comm.Irecv(rooms[source], source, 5) for source in range(comm.size)]
    unwanted = comm.Irecv(np.zeros(1), MPI.ANY_SOURCE, 6)
    data = values(comm, draw, 2)
    sends = [comm.Isend(data, dest, 5) for dest in range(comm.size)]
    step = draw.choice(
        [
            lambda: [MPI.Request.Waitany(requests)],
            lambda: MPI.Request.Waitsome(requests),
            lambda: MPI.Request.Testsome(requests),
            lambda: [index for index in MPI.Request.Testany(requests)[:1] if index != MPI.UNDEFINED],
        ]
    )
    done = []
    while any(requests):
        done += step()
    while not MPI.Request.Testall(sends):
        pass
    unwanted.Cancel()
    unwanted.Wait(status := MPI.Status())
    return (
        sorted(done),
        rooms.ravel(),
        status.Is_cancelled(),
        MPI.Request.Waitany(requests),
        MPI.Request.Waitsome(requests),
    )


def shift(comm, draw):
    step, count = draw.randint(0, 2), draw.choice([3, 12_000])
    dest = comm.rank + step if comm.rank + step < comm.size else MPI.PROC_NULL
    source = comm.rank - step if comm.rank >= step else MPI.PROC_NULL
    data, room, status = values(comm, draw, count), np.zeros(count, "i8"), MPI.Status()
    comm.Sendrecv(data, dest, 1, room, source, 1, status)
    comm.Sendrecv_replace(data, dest, 2, source, 2)
    return room, data, seen(status), comm.sendrecv(Note(comm.rank), dest, 3, None, source, 3)


def derived(comm, draw):
    count, length = draw.randint(1, 4), draw.randint(1, 3)
    strided = MPI.INT64_T.Create_vector(count, length, length + draw.randint(0, 2)).Commit()
    data, room, rooms = values(comm, draw, 20), np.zeros(20, "i8"), np.zeros(20 * comm.size, "i8")
    comm.Sendrecv([data, 1, strided], (comm.rank + 1) % comm.size, 0, room, (comm.rank - 1) % comm.size)
    comm.Allgather([data, count * length], [rooms, 1, strided])
    request = comm.Ibcast([data, 1, strided], draw.randrange(comm.size))
    strided.Free()
    request.Wait()
    return data, room, rooms


def call(comm, draw, name, *args):
    if draw.random() < 0.5:
        getattr(comm, name)(*args)
    else:
        MPI.Request.Waitall([getattr(comm, f"I{name.lower()}")(*args), comm.Ibarrier()])


def moves(comm, draw):
    name = draw.choice(["Gather", "Scatter", "Allgather", "Alltoall"]) + draw.choice(["", "v"])
    root, in_place, each = draw.randrange(comm.size), draw.random() < 0.3, draw.randint(0, 3)
    counts, starts = [each] * comm.size, [each * place for place in range(comm.size)]
    if name.endswith("v"):
        starts = [4 * place for place in draw.sample(range(comm.size), comm.size)]
        counts = [draw.randint(0, 3) for _ in counts]
    if name == "Alltoallv":
        counts = [(each + place + comm.rank) % 4 for place in range(comm.size)]
    one, many, more = (values(comm, draw, count) for count in (4, 4 * comm.size, 4 * comm.size))

    def spread(array):
        return [array, counts, starts, MPI.INT64_T] if name.endswith("v") else [array, each]

    own = MPI.IN_PLACE if in_place and (comm.rank == root or "All" in name) else [one, counts[comm.rank]]
    if "Alltoall" in name:
        call(comm, draw, name, MPI.IN_PLACE if in_place else spread(more), spread(many))
    elif "Allgather" in name:
        call(comm, draw, name, own, spread(many))
    else:
        call(comm, draw, name, *((own, spread(many)) if "Gather" in name else (spread(many), own)), root)
    return name, one, many


def compose(lower, higher, datatype):
    """Of maps x -> ax + b, each packed in one number. The order matters."""
    first, second = np.frombuffer(lower, "i8"), np.frombuffer(higher, "i8")
    (a, b), (c, d) = np.divmod(first + 101, 101), np.divmod(second + 101, 101)
    second[:] = ((a * c - 1) % 101) * 101 + (b * c + d) % 101


def reductions(comm, draw):
    name = draw.choice(["Reduce", "Allreduce", "Scan", "Exscan", "Reduce_scatter", "Reduce_scatter_block"])
    own_op = MPI.Op.Create(compose, commute=False)
    op = draw.choice([MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN, MPI.BXOR, MPI.BOR, own_op, own_op])
    root, each = draw.randrange(comm.size), draw.randint(1, 3)
    counts = [draw.randint(0, 3) if name == "Reduce_scatter" else each for _ in range(comm.size)]
    data = values(comm, draw, sum(counts) if "scatter" in name else each) * 37
    result = np.zeros(counts[comm.rank], "i8")
    in_place = draw.random() < 0.3 and (name != "Reduce" or comm.rank == root == 0)
    rest = {"Reduce": (op, root), "Reduce_scatter": (counts, op)}.get(name, (op,))
    call(comm, draw, name, *((MPI.IN_PLACE, result := data) if in_place else (data, result)), *rest)
    own_op.Free()
    undefined = (name == "Exscan" and comm.rank == 0) or (name == "Reduce" and comm.rank != root)
    return name, None if undefined else result[: counts[comm.rank]]


def objects(comm, draw):
    root, note = draw.randrange(comm.size), Note(comm.rank)
    notes = [Note(comm.rank, place) for place in range(comm.size)]
    return draw.choice(
        [
            lambda: (comm.bcast(note, root), comm.gather(note, root), comm.allgather(note)),
            lambda: (comm.scatter(notes, root), comm.alltoall(notes)),
            lambda: (comm.reduce(note, root=root), comm.allreduce(note), comm.scan(note), comm.exscan(note)),
            lambda: (comm.allreduce((comm.rank % 2, comm.rank), MPI.MAXLOC), comm.allreduce(note, lambda a, b: a + b)),
        ]
    )()


def errors(comm, draw):
    def truncated():
        request = comm.Isend(np.zeros(4), comm.rank, 9)
        try:
            comm.Recv(np.zeros(2), comm.rank, 9)
        finally:
            request.Wait()

    mistake = draw.choice(
        [
            lambda: comm.send(1, comm.size),
            lambda: comm.Send(np.zeros(1), 0, -5),
            lambda: comm.Recv(np.zeros(1), comm.size + 3),
            lambda: comm.Bcast(np.zeros(1), comm.size),
            lambda: comm.Allreduce(np.zeros(1), np.zeros(1), MPI.OP_NULL),
            lambda: comm.group.Incl([comm.size]),
            lambda: MPI.COMM_NULL.Get_rank(),
            truncated,
        ]
    )
    try:
        return mistake()
    except MPI.Exception as error:
        return error.Get_error_class()


def children(comm, draw):
    colours = [draw.choice([0, 1, 1, MPI.UNDEFINED]) for _ in range(comm.size)]
    keys = [draw.randrange(3) for _ in range(comm.size)]
    group = comm.group.Incl(draw.sample(range(comm.size), draw.randint(1, comm.size)))
    dims, periods = MPI.Compute_dims(draw.randint(1, comm.size), 2), [draw.random() < 0.5, False]
    child = draw.choice(
        [
            comm.Dup,
            MPI.COMM_SELF.Dup,
            lambda: comm.Split(colours[comm.rank], keys[comm.rank]),
            lambda: comm.Create(group),
            lambda: comm.Create_cart(dims, periods),
        ]
    )()
    seed, found = draw.getrandbits(30), [group.Translate_ranks(None, comm.group), bool(child)]
    if child:
        found += [child.rank, child.size, run(child, seed, 2)]
        if isinstance(child, MPI.Cartcomm):
            row = child.Sub([False, True])
            found += [child.topo, child.Shift(0, 1), child.Shift(1, -1), row.allgather(child.rank)]
            row.Free()
        elif not comm.is_topo:  # MPICH 5.0 compares a grid as if it had all of its parent's ranks
            found.append(child.Compare(comm))
        child.Free()
    return found


def run(comm, seed, steps):
    draw, found = random.Random(seed), []
    kinds = [pairs, wildcards, request_families, shift, derived, moves, moves, reductions, reductions, objects]
    for _ in range(steps):
        kind = draw.choice([*kinds, errors, children])
        found.append((kind.__name__, kind(comm, draw)))
        comm.Barrier()
    return found


np.set_printoptions(linewidth=10**6, threshold=200)
first, count = map(int, sys.argv[1:])
for seed in range(first, first + count):
    for number, step in enumerate(run(MPI.COMM_WORLD, seed, 10)):
        print(seed, number, MPI.COMM_WORLD.rank, step)
