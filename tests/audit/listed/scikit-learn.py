"""scikit-learn: unseeded estimators, its settings, its OpenMP threads, and the variables that it sets."""

import os

import sklearn
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score, train_test_split
from threadpoolctl import threadpool_info

from probe import report

CHANGES = [{"env": {"SKLEARN_WORKING_MEMORY": "64"}}, {"env": {"OMP_NUM_THREADS": "2"}}]

x, y = make_classification(200, random_state=0)
report(data=make_classification(4)[0][0].tolist(), split=train_test_split(range(100))[1])
report(forest=RandomForestClassifier(3).fit(x, y).feature_importances_.tolist())
report(score=cross_val_score(LogisticRegression(), x, y).tolist())
report(boosted=HistGradientBoostingClassifier(max_iter=2).fit(x, y).score(x, y))
report(inertia=round(KMeans(2, n_init=1, random_state=0).fit(x).inertia_, 3))
report(settings=sklearn.get_config(), at_fork=os.environ.get("KMP_INIT_AT_FORK"))
report(threads=sorted(pool["num_threads"] for pool in threadpool_info()))
