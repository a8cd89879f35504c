"""Audited packages for machine learning, compilers, astronomy, HDF5, sampling and finite elements."""

from __future__ import annotations

import os

from .package import Package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _renew_process(process: Any) -> None:
    process.current_process().authkey = os.urandom(32)


PACKAGES = [
    Package("scikit-learn", modules="sklearn", variables="SKLEARN_* KMP_* OMP_* GOMP_*"),
    Package("joblib", variables="JOBLIB_* LOKY_* KMP_INIT_AT_FORK"),
    Package("narwhals"),
    Package("numba", excluded="numba.cuda", variables="NUMBA_* VS_PROFILER", files=".numba_config.yaml"),
    Package("llvmlite", variables="LLVMLITE_* LLVM_*"),
    Package(
        "torch",
        modules="torch torchgen",
        excluded="torch._dynamo torch._inductor",
        variables="TORCH* PYTORCH_* FX_* KINETO_* COMPILE_STROBELIGHT_* MKL* DNNL_* ONEDNN_* KMP_* OMP_* GOMP_*",
        renew={"torch": lambda torch: torch.default_generator.seed()},
    ),
    Package(
        "astropy",
        variables="ASTROPY_* XDG_CONFIG_HOME HOME",
        files="~/.astropy/config/astropy.cfg ~/.config/astropy/astropy.cfg $XDG_CONFIG_HOME/astropy/astropy.cfg",
    ),
    Package("pyerfa", modules="erfa"),
    Package("astropy-iers-data"),
    Package("sortedcontainers"),
    Package("uncompresspy"),
    Package("h5py", variables="HDF5_* H5_*"),
    Package("emcee"),
    Package("schwimmbad"),
    Package("dill", variables="TMPDIR TEMP TMP"),
    Package("multiprocess", modules="multiprocess _multiprocess", renew={"multiprocess.process": _renew_process}),
    Package("mpi4py-fft"),
    Package("fenics-ufl", modules="ufl"),
    Package("fenics-basix", modules="basix"),
    Package("fenics-ffcx", modules="ffcx"),
    Package("cffi", modules="cffi _cffi_backend"),
    Package("petsc4py", imports={"petsc4py.PETSc": "numpy"}),
    Package("fenics-dolfinx", modules="dolfinx", imports={"dolfinx": "numpy basix.ufl ufl ffcx.codegeneration.jit"}),
]
