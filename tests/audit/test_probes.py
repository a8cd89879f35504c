"""The audit: a package must give under mpjrun what it gives under mpiexec. README.md says how to run and extend it."""

import os
import sys

import pytest
from catalog import PROBES, Environment
from harness import audit
from support.sandbox import ROOT

pytestmark = pytest.mark.timeout(900)

ENVIRONMENTS = [Environment(prefix) for prefix in os.environ.get("AUDIT_ENVS", sys.prefix).split(":")]
REAL = Environment(ROOT / ".venv-real")
# For CI: those that do most to the process, as far as they fit into two minutes.
SLICE = ["numpy", "h5py", "petsc4py", "mpi4py-fft"]


def listed(name):
    return next(probe for probe in PROBES if probe.listed and probe.name == name)


def check(box, environment, probe):
    found = audit(box, environment, probe)
    if found:
        pytest.fail("\n\n".join([f"{probe} in {environment}", *found]), pytrace=False)


@pytest.mark.audit
@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=str)
@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_probe(here, probe, environment):
    if probe.listed and str(environment) == "unlisted":
        pytest.skip("a listed package may pull in an unlisted one that is installed, and is then not shared")
    missing = environment.lacks(probe)
    if missing:
        pytest.skip(f"{environment} lacks {', '.join(missing)}")
    check(here, environment, probe)


@pytest.mark.audit
def test_each_probe_can_run_in_some_environment():
    gaps = {str(probe): [environment.lacks(probe) for environment in ENVIRONMENTS] for probe in PROBES}
    assert {probe: missing for probe, missing in gaps.items() if all(missing)} == {}


@pytest.mark.slow
def test_numpy_in_the_environment_of_the_tests(here):
    check(here, Environment(sys.prefix), listed("numpy"))


@pytest.mark.real
@pytest.mark.parametrize("name", SLICE)
def test_a_slice_on_the_builds_of_conda_forge(here, name):
    check(here, REAL, listed(name))
