"""emcee: an unseeded chain, and a seeded one."""

import emcee
import numpy as np

from probe import report


def last_position():
    sampler = emcee.EnsembleSampler(4, 1, lambda x: -(x[0] ** 2))
    return sampler.run_mcmc(np.arange(4.0).reshape(4, 1), 10).coords.tolist()


report(unseeded=last_position())
np.random.seed(1)
report(seeded=last_position())
