"""scipy: everything that draws from numpy's generator or its own, BLAS, its settings, and a file that is left open."""

import numpy as np
import scipy.integrate
import scipy.signal
import scipy.sparse.linalg
from scipy import fft, io, linalg, optimize, sparse, stats
from scipy._lib import _array_api
from scipy.spatial.transform import Rotation
from scipy.stats import qmc

from probe import rank, report

CHANGES = [{"env": {"SCIPY_ARRAY_API": "1", "OMP_NUM_THREADS": "2"}}]

report(normal=stats.norm.rvs(), frozen=stats.gamma(2).rvs(), joint=stats.multivariate_normal([0, 0]).rvs().tolist())
report(sobol=qmc.Sobol(2).random(2).tolist(), turn=Rotation.random().as_quat().tolist())
report(sparse=sparse.random(4, 4, density=0.5).data.tolist())
report(evolved=optimize.differential_evolution(optimize.rosen, [(0, 2)] * 2, maxiter=1, polish=False).x.tolist())
np.random.seed(1)
report(seeded=stats.norm.rvs(), array_api=_array_api.SCIPY_ARRAY_API)

report(determinant=linalg.det(np.eye(300)), spectrum=fft.fft2(np.ones((64, 64)), workers=-1)[0, 0])
report(area=scipy.integrate.quad(np.sin, 0, 1), window=scipy.signal.get_window("hann", 4).tolist())
report(largest=scipy.sparse.linalg.eigsh(np.diag(np.arange(9.0)), k=1)[0].round(6).tolist())
io.mmwrite(f"{rank}.mtx", sparse.eye(3))
np.stored_file = io.FortranFile(f"{rank}.records", "w")
np.stored_file.write_record(np.arange(10))
