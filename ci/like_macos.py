"""A pytest plugin that imitates two traits of Apple's chips, in the tests' own process."""

from threadpoolctl import ThreadpoolController

_find_libraries = ThreadpoolController.__init__


def _find_no_blas(controller):
    """SciPy's and NumPy's wheels use Accelerate there, which threadpoolctl cannot see."""
    _find_libraries(controller)
    controller.lib_controllers = [c for c in controller.lib_controllers if c.user_api != "blas"]


ThreadpoolController.__init__ = _find_no_blas


def pytest_sessionstart():
    # By now conftest.py has set the environment. SciPy's tables of dtypes need the true types.
    import numpy as np
    import scipy.sparse  # noqa: F401

    np.longdouble, np.clongdouble = np.float64, np.complex128
