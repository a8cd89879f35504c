"""Gymnasium: the seeds of environments and spaces, and environments in processes that a rank forks."""

import numpy as np
import gymnasium

from probe import rank, report

environment = gymnasium.make("Pendulum-v1")
report(draw=environment.reset()[0].tolist(), action=[environment.action_space.sample().item() for _ in range(3)])
report(seeded=environment.reset(seed=rank)[0].tolist())
several = gymnasium.make_vec("Pendulum-v1", 2, vectorization_mode="async")
report(draws_of_children=np.ravel(several.reset()[0]).tolist())
several.close()
