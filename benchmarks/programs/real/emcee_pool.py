"""Sample a Gaussian with emcee, whose likelihoods are computed by schwimmbad's pool of ranks."""

import sys

import emcee
import numpy as np
from schwimmbad import MPIPool


def log_probability(theta):
    return -0.5 * np.sum(theta**2)


with MPIPool() as pool:
    if not pool.is_master():
        pool.wait()
        sys.exit(0)

    np.random.seed(42)
    sampler = emcee.EnsembleSampler(16, 3, log_probability, pool=pool)
    sampler.run_mcmc(np.random.randn(16, 3), 10)
    print(f"mean of the chain {sampler.get_chain().mean():.6f}")
