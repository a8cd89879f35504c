"""The audit: a package must give under mpjrun what it gives under mpiexec.

    make audit                                             every probe, on current releases
    AUDIT_ENVS=/path/to/env pytest -m audit -k /numpy.py   one probe, in an environment of your own

AUDIT_ENVS names environments, with `:` between them, and the default is pytest's own. Each has bin/python and
bin/mpjrun, and Hydra's mpiexec there or in its base prefix. A probe is skipped where one of its imports is missing.

A probe is a short MPI program, listed/DISTRIBUTION.py or unlisted/DISTRIBUTION.py. It runs on 2 ranks, as app.py:

    import numpy as np

    from probe import report  # always the last import; it also has `rank` and `comm`

    # Optional, and a literal. Each is one more variant. Its files stay for the later ones, and None removes one.
    CHANGES = [
        {"env": {"OMP_NUM_THREADS": "2"}},  # which is otherwise 1
        {"files": {"matplotlibrc": "lines.linewidth: 7", "~/.config/x/y.cfg": "..."}},
        {"args": ["one"]},
    ]

    report(draw=np.random.random(), options=np.get_printoptions())

Each variant runs twice under mpiexec, where it must succeed. Then it runs cold and warm under mpjrun, twice each for
the first variant. A fact that is equal between mpiexec's ranks or runs must be so under mpjrun, and a fixed one must
have the same value. One that differs there must differ here. The same goes for the status, both streams, and the files
in the working folder, which are then removed. In the first variant, `-v` must show a listed package as shared.

So a fact or file must be always equal or practically always different. That rules out coin flips and times in whole
seconds, and also addresses and hashes, which forked ranks have in common. A fact is compared as a whole: report a
random value and a fixed one under two names.
"""

import os
import sys

import pytest
from catalog import PROBES, Environment
from harness import audit

pytestmark = pytest.mark.timeout(900)

ENVIRONMENTS = [Environment(prefix) for prefix in os.environ.get("AUDIT_ENVS", sys.prefix).split(":")]


def check(box, environment, probe):
    found = audit(box, environment, probe)
    if found:
        pytest.fail("\n\n".join([f"{probe} in {environment}", *found]), pytrace=False)


@pytest.mark.audit
@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=str)
@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_probe(here, probe, environment):
    missing = environment.lacks(probe)
    if missing:
        pytest.skip(f"{environment} lacks {', '.join(missing)}")
    check(here, environment, probe)
