"""Principal component analysis that is exact by default, and fast.

Estimators and submodules load on first use, because importing scikit-learn takes about a second.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastpca import _backends
from fastpca._build import VERSION as __version__
from fastpca._config import config_context, get_config, set_config
from fastpca._decompose import decompose
from fastpca._files import load, save
from fastpca._projector import Projector
from fastpca._results import Decomposition, SolverReport
from fastpca._show_config import show_config

if TYPE_CHECKING:
    from fastpca import diagnostics as diagnostics, plot as plot, selection as selection
    from fastpca._estimators.conversion import from_sklearn
    from fastpca._estimators.incremental_pca import IncrementalPCA
    from fastpca._estimators.kernel_pca import KernelPCA
    from fastpca._estimators.pca import PCA
    from fastpca._estimators.peers import patch, unpatch
    from fastpca._estimators.probabilistic_pca import ProbabilisticPCA
    from fastpca._estimators.resistant_pca import ResistantPCA
    from fastpca._estimators.robust_pca import RobustPCA
    from fastpca._estimators.sparse_pca import SparsePCA
    from fastpca._estimators.truncated_svd import TruncatedSVD

__all__ = [
    "PCA",
    "Decomposition",
    "IncrementalPCA",
    "KernelPCA",
    "ProbabilisticPCA",
    "Projector",
    "ResistantPCA",
    "RobustPCA",
    "SolverReport",
    "SparsePCA",
    "TruncatedSVD",
    "__version__",
    "config_context",
    "decompose",
    "from_sklearn",
    "get_config",
    "load",
    "patch",
    "save",
    "set_config",
    "show_config",
    "unpatch",
]

_LAZY = {
    "PCA": "fastpca._estimators.pca",
    "IncrementalPCA": "fastpca._estimators.incremental_pca",
    "KernelPCA": "fastpca._estimators.kernel_pca",
    "ProbabilisticPCA": "fastpca._estimators.probabilistic_pca",
    "ResistantPCA": "fastpca._estimators.resistant_pca",
    "RobustPCA": "fastpca._estimators.robust_pca",
    "SparsePCA": "fastpca._estimators.sparse_pca",
    "TruncatedSVD": "fastpca._estimators.truncated_svd",
    "from_sklearn": "fastpca._estimators.conversion",
    "patch": "fastpca._estimators.peers",
    "unpatch": "fastpca._estimators.peers",
}

# Not in __all__, because a star import must not need matplotlib.
_MODULES = ("diagnostics", "plot", "selection")

_backends.current()  # A broken extension fails here, and not in the first fit.


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fastpca.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'fastpca' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_LAZY[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
