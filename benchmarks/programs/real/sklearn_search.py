"""Each rank cross-validates one strength of regularisation with scikit-learn."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from mpi4py import MPI
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

comm = MPI.COMM_WORLD
X, y = make_classification(n_samples=200, n_features=10, random_state=0)
strength = 10.0 ** (comm.rank - 3)
score = cross_val_score(LogisticRegression(C=strength), X, y, cv=3).mean()

results = comm.gather((score, strength))
if comm.rank == 0:
    print("best accuracy {:.4f}, with C = {:g}".format(*max(results)))
