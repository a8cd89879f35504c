"""XGBoost: OpenMP threads in a forked rank, and its seeded sampling."""

import numpy as np
from mpi4py import MPI
import xgboost

from probe import report

CHANGES = [{"env": {"OMP_NUM_THREADS": "2"}}]

features = np.sin(np.arange(400.0)).reshape(100, 4)
data = xgboost.DMatrix(features, label=features[:, 0] > 0)
model = xgboost.train({"subsample": 0.5, "seed": MPI.COMM_WORLD.rank}, data, num_boost_round=3)
model.save_model(f"model{MPI.COMM_WORLD.rank}.json")
report(predictions=model.predict(data)[:3].tolist(), settings=xgboost.get_config())
