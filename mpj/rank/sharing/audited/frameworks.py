"""The audited list: frameworks for learning, compiling, astronomy, HDF5 and finite elements, and what they pull in."""

from __future__ import annotations

import itertools
import os
import sys

from .package import Package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _renew_key(process: Any) -> None:
    process.current_process().authkey = os.urandom(32)


def _renew_link_ids(style: Any) -> None:
    first = int.from_bytes(os.urandom(3), "big")
    style._id_generator = itertools.count(first)


def _refuse_after_mpi(h5py: Any) -> None:
    # Parallel HDF5 has MPI_Finalize close its files only if MPI runs when HDF5 starts. In the keeper it never does.
    modules = list(sys.modules)
    earlier = modules[: modules.index("h5py._errors")]
    if h5py.get_config().mpi and "mpi4py.MPI" in earlier:
        raise RuntimeError("parallel HDF5 has to start after MPI, as it does in the program")


_OPENMP = "OMP_* KMP_* GOMP_*"
# torch's Python code asks for no device at import, but its GPU libraries have not been audited.
_GPUS = "CUDA_* HIP_* ROCR_* ZE_*"
_ASTROPY_FOLDERS = "$ASTROPY_CONFIG_DIR $XDG_CONFIG_HOME/astropy ~/.config/astropy ~/.astropy/config"

PACKAGES = [
    Package("scikit-learn", modules="sklearn", variables=f"SKLEARN_* SCIPY_ARRAY_API {_OPENMP}"),
    Package("joblib", variables="JOBLIB_* LOKY_* KMP_INIT_AT_FORK"),
    Package("narwhals"),
    Package("lz4"),
    Package("rich", renew={"rich.style": _renew_link_ids}),
    Package("attrs", modules="attr attrs"),
    Package(
        "numba",
        # These load a GPU driver or a threading layer.
        excluded="numba.cuda numba.tests numba.np.ufunc.omppool numba.np.ufunc.tbbpool numba.np.ufunc.workqueue",
        variables="NUMBA_* VS_PROFILER",
        files=".numba_config.yaml",
        harmless_finalizers="numba.core.environment.Environment",
    ),
    Package(
        "llvmlite",
        variables="LLVMLITE_* LLVM_*",
        harmless_finalizers="llvmlite.binding.ffi.ObjectRef llvmlite.binding.ffi.OutputString",
    ),
    Package("colorama"),
    Package("coverage", excluded="coverage.cmdline coverage.pth_file", variables="COVERAGE_*"),
    Package(
        "torch",
        modules="torch torchgen",
        # These make folders or random keys, load plug-ins, look for compilers and GPUs, or are too large to vouch for.
        excluded="""
            torch._dynamo torch._inductor torch._lazy torch.onnx torch.backends.xeon torch.cuda._sanitizer
            torch.distributed._composable torch.distributed.debug torch.distributed.elastic torch.distributed.nn
            torch.distributed.flight_recorder torch.utils.benchmark torch.utils.cpp_extension torch.utils.model_dump
            torch.testing._internal.common_cuda torch.testing._internal.common_utils
        """,
        variables=f"TORCH* PYTORCH_* FX_* KINETO_* COMPILE_STROBELIGHT_* MKL* DNNL_* ONEDNN_* {_OPENMP} {_GPUS}",
        renew={"torch": lambda torch: torch.default_generator.seed()},
    ),
    Package("opt-einsum"),
    Package("optree"),
    Package("nvidia-ml-py", modules="pynvml"),
    Package("tqdm", excluded="tqdm.tk", variables="TQDM_*"),
    Package(
        "astropy",
        variables="ASTROPY_* XDG_CONFIG_HOME HOME",
        files=" ".join(f"{folder} {folder}/astropy.cfg" for folder in _ASTROPY_FOLDERS.split()),
        harmless_finalizers="astropy.io.fits.fitsrec.FITS_rec",
    ),
    Package("pyerfa", modules="erfa"),
    Package("astropy-iers-data"),
    Package("sortedcontainers"),
    Package("uncompresspy"),
    Package("h5py", excluded="h5py.tests", variables="HDF5_* H5_*", renew={"h5py": _refuse_after_mpi}),
    Package("emcee"),
    Package("schwimmbad"),
    Package("dill", excluded="dill._objects", variables="TMPDIR TEMP TMP"),  # `_objects` opens sockets and files
    Package("multiprocess", modules="multiprocess _multiprocess", renew={"multiprocess.process": _renew_key}),
    Package("mpi4py-fft"),
    Package("fenics-ufl", modules="ufl"),
    Package("fenics-basix", modules="basix"),
    Package("fenics-ffcx", modules="ffcx", excluded="ffcx.main"),  # it reads sys.argv, as does `_cffi_gen_src`
    Package("cffi", modules="cffi _cffi_backend", excluded="cffi._cffi_gen_src"),
    Package("pycparser"),
    Package("petsc4py", imports={"petsc4py.PETSc": "numpy"}),
    Package("fenics-dolfinx", modules="dolfinx", imports={"dolfinx": "numpy basix.ufl ufl ffcx.codegeneration.jit"}),
]
