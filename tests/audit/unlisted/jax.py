"""jax: settings from variables, its threads, and the hook with which it warns of a fork."""

import numpy as np
from mpi4py import MPI
import jax
import jax.numpy as jnp

from probe import report

CHANGES = [{"env": {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--xla_force_host_platform_device_count=3"}}]

slope = jax.jit(jax.grad(lambda x: jnp.sum(x**2)))(jnp.arange(3.0))
key = jax.random.key(MPI.COMM_WORLD.rank)
report(slope=slope.tolist(), dtype=str(slope.dtype), devices=jax.device_count())
report(seeded=float(jax.random.uniform(key)), numpy_draw=np.random.random())
