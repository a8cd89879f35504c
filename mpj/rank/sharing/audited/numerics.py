"""The audited list: numpy, the libraries for tables, plots, symbols and graphs, and what they pull in."""

from __future__ import annotations

from .package import Package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _renew_numpy(random: Any) -> None:
    # `seed()` would drop the seed sequence. The RandomState itself must stay, as scipy's distributions hold it.
    if hasattr(random, "set_bit_generator"):
        random.set_bit_generator(random.MT19937())
    else:  # before numpy 1.24
        random.mtrand._rand.__init__()


def _renew_dummies(symbol: Any) -> None:
    # Dummies with one index are equal, also across ranks. A step forward keeps new ones after those of the import.
    dummy = symbol.Dummy
    dummy._prng.seed()
    dummy._base_dummy_index += dummy._prng.randrange(8 * 10**6)


def _renew_locks(locks: Any) -> None:
    for lock in (locks.HDF5_LOCK, locks.NETCDFC_LOCK):
        if not lock.token.startswith("xarray-"):  # newer releases give them fixed names
            lock.__init__()


def _renew_cpu_samples(psutil: Any) -> None:
    # The import takes the samples that the first call of each measures from.
    for measure in (psutil.cpu_percent, psutil.cpu_times_percent):
        measure()
        measure(percpu=True)


_BLAS = "OPENBLAS_* GOTO_* MKL_* BLIS_* FLEXIBLAS* OMP_* KMP_* GOMP_* GFORTRAN_*"
_MATPLOTLIB_FOLDERS = "$MPLCONFIGDIR $XDG_CONFIG_HOME/matplotlib ~/.config/matplotlib $XDG_CACHE_HOME/matplotlib"

PACKAGES = [
    Package(
        "numpy", excluded="numpy.distutils", variables=f"NPY_* NUMPY_* {_BLAS}", renew={"numpy.random": _renew_numpy}
    ),
    Package("scipy", variables=f"SCIPY_* {_BLAS}"),
    Package("threadpoolctl", variables="KMP_DUPLICATE_LIB_OK"),
    Package("charset-normalizer"),
    Package("pandas", variables="PANDAS_*"),
    Package("python-dateutil", modules="dateutil", variables="TZ", files="/etc/localtime"),
    Package("six"),
    Package("pytz", variables="PYTZ_*"),
    Package("tzdata"),
    Package("bottleneck"),
    Package("numexpr", variables="NUMEXPR_* OMP_NUM_THREADS"),
    Package("pyarrow", variables="ARROW_* PYARROW_* JE_ARROW_* MIMALLOC_* AZURE_LOG_LEVEL GLOG_* OPENSSL_* SSL*"),
    Package(
        "matplotlib",
        modules="matplotlib mpl_toolkits pylab",
        variables="MPL* MATPLOTLIBRC XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME HOME FREETYPE_PROPERTIES",
        files=f"matplotlibrc $MATPLOTLIBRC {_MATPLOTLIB_FOLDERS} ~/.cache/matplotlib",
    ),
    Package("pillow", modules="PIL", variables="PILLOW_*"),
    Package("defusedxml"),
    Package("contourpy"),
    Package("cycler"),
    Package("kiwisolver"),
    Package("pyparsing", variables="PYPARSING*"),
    Package("fonttools", modules="fontTools"),
    Package("xarray", renew={"xarray.backends.locks": _renew_locks}),
    Package("cftime"),
    Package(
        "dask",
        variables="DASK_* HOME",
        files="/etc/dask ~/.config/dask $DASK_ROOT_CONFIG $DASK_CONFIG",
    ),
    Package("toolz", modules="toolz tlz"),
    Package("pyyaml", modules="yaml _yaml"),
    Package("jinja2"),
    Package("markupsafe"),
    Package("fsspec", variables="FSSPEC_* HOME", files="~/.config/fsspec $FSSPEC_CONFIG_DIR"),
    Package("psutil", variables="PSUTIL_*", renew={"psutil": _renew_cpu_samples}),
    Package(
        "sympy",
        variables="SYMPY_*",
        renew={"sympy.core.random": lambda random: random.seed(), "sympy.core.symbol": _renew_dummies},
    ),
    Package("mpmath", variables="MPMATH_* SAGE_ROOT"),
    Package("gmpy2"),
    Package("networkx", variables="NETWORKX_* _NETWORKX_*"),
    Package("typing-extensions"),
    Package("importlib-metadata"),
    Package("zipp"),
    Package("platformdirs"),
]
