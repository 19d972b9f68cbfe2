"""Settings: process-wide defaults, which a context can override for its own thread or task."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from fastpca._build import NATIVE


@dataclass(frozen=True, slots=True)
class Config:
    """The options of `set_config`, checked."""

    backend: str
    n_threads: int | None = None
    working_memory: float = 1024
    progress: bool = True

    def __post_init__(self) -> None:
        if self.backend not in ("native", "numpy"):
            raise ValueError(f"backend must be 'native' or 'numpy', not {self.backend!r}.")
        if self.backend == "native" and not NATIVE:
            raise ValueError(
                "This build of fastpca has no extension. Use backend='numpy', or reinstall "
                "without -Dnative=false."
            )
        threads = self.n_threads
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise ValueError(f"n_threads must be a positive integer or None, not {threads!r}.")
        if not (isinstance(self.working_memory, Real) and self.working_memory > 0):
            raise ValueError(
                f"working_memory must be a positive number of MiB, not {self.working_memory!r}."
            )
        if self.progress not in (True, False):
            raise ValueError(f"progress must be True or False, not {self.progress!r}.")

    @property
    def working_bytes(self) -> float:
        return self.working_memory * 2**20


_default = Config(os.environ.get("FASTPCA_BACKEND") or ("native" if NATIVE else "numpy"))
_override: ContextVar[Config | None] = ContextVar("fastpca_config", default=None)


def current() -> Config:
    return _override.get() or _default


def _changed(options: dict[str, Any]) -> Config:
    known = get_config()
    if unknown := options.keys() - known.keys():
        raise TypeError(f"fastpca has no option {min(unknown)!r}. Choose from {list(known)}.")
    return Config(**known | options)


def get_config() -> dict[str, Any]:
    """Return the options of `set_config` as they stand.

    Returns
    -------
    dict
        Each option and its value.

    Examples
    --------
    >>> import fastpca
    >>> fastpca.get_config()["working_memory"]
    1024
    """
    return asdict(current())


def set_config(**options: Any) -> None:
    """Change options for every thread; inside `config_context`, until that context ends.

    Parameters
    ----------
    **options
        backend : {"native", "numpy"}
            The extension, or the NumPy reference. ``FASTPCA_BACKEND`` sets the default.
        n_threads : int or None, default=None
            Threads for one call. None follows the BLAS, and so threadpoolctl, joblib and
            ``OMP_NUM_THREADS``.
        working_memory : float, default=1024
            MiB. It bounds blocks and per-thread sums, and routes that fit in it are preferred.
        progress : bool, default=True
            False silences the bar that work of over two seconds draws, on a terminal or in a
            notebook, when tqdm is installed.

    Examples
    --------
    >>> import fastpca
    >>> fastpca.set_config(n_threads=1)
    >>> fastpca.get_config()["n_threads"]
    1
    >>> fastpca.set_config(n_threads=None)
    """
    global _default
    changed = _changed(options)
    if _override.get() is None:
        _default = changed
    else:
        _override.set(changed)


@contextmanager
def config_context(**options: Any) -> Iterator[None]:
    """Change options within a ``with`` block, for the calling thread or task only.

    On free-threaded Python, a thread that starts within the block inherits its options, as it does
    every context variable.

    Parameters
    ----------
    **options
        As for `set_config`.

    Examples
    --------
    >>> import fastpca
    >>> with fastpca.config_context(backend="numpy", working_memory=256):
    ...     fastpca.get_config()["backend"]
    'numpy'
    """
    token = _override.set(_changed(options))
    try:
        yield
    finally:
        _override.reset(token)
