"""dill: it notes `__main__` and the temporary folder at import."""

import dill
import dill.source

from probe import comm, rank, report

offset = 10 + rank


def shifted(number):
    return number + offset


class Point:
    pass


function = dill.loads(comm.bcast(dill.dumps(shifted)))  # its globals are those of the receiver's `__main__`
report(result=function(1), own_globals=function.__globals__ is globals(), own_class=type(dill.copy(Point())) is Point)
report(source=dill.source.getsource(shifted), folder=str(dill.session.TEMPDIR))
