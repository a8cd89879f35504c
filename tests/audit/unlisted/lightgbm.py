"""LightGBM: OpenMP threads beside those of a shared scikit-learn, and the log that its C++ prints."""

import numpy as np
import sklearn.datasets
import lightgbm

from probe import rank, report

CHANGES = [{"env": {"OMP_NUM_THREADS": "2"}}]

features, target = sklearn.datasets.make_regression(200, 4, random_state=rank)
settings = {"force_col_wise": True, "deterministic": True, "num_leaves": 4}
model = lightgbm.train(settings, lightgbm.Dataset(features, target), num_boost_round=3)
report(predictions=np.round(model.predict(features[:3]), 6).tolist())
report(draw=sklearn.datasets.make_regression(2, 1)[1].tolist())
