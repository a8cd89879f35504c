"""cloudpickle: the ids of classes that travel between ranks."""

import cloudpickle

from probe import comm, rank, report


class Own:
    owner = rank


pickles = comm.allgather(cloudpickle.dumps(Own))
report(pickle=pickles[rank], owners=[cloudpickle.loads(each).owner for each in pickles])
