"""Optuna: the names of its studies, its samplers' seeds, and its log's stream."""

import logging
import sys

import numpy as np
import optuna

from probe import rank, report


def loss(trial):
    return np.square(trial.suggest_float("x", -5, 5))


optuna.logging.set_verbosity(logging.WARNING)
free = optuna.create_study()
seeded = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=rank))
for study in (free, seeded):
    study.optimize(loss, n_trials=3)
report(name=free.study_name, draw=free.best_value, seeded=seeded.best_value)
report(streams=[handler.stream is sys.stderr for handler in logging.getLogger("optuna").handlers])
