"""The backend for a GPU's arrays: the reference, in float64, and tuned where the time goes.

float64 products are beyond the reach of TF32 and autocast, and on GPUs made for computing they
are as fast as float32's. Small matrices, and every routine not written here, go to the host.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastpca._backends import reference
from fastpca._backends.interface import Backend, Eigenpairs, Eigensolver, SymmetricSolver
from fastpca._core import config
from fastpca._core.devices import Device, Resident, on_host
from fastpca._core.errors import warn
from fastpca._core.types import Array, Block

# From this size on, the device's eigensolver is worth the copies to and from the device.
LEAST_EIGEN_SIZE = 224
# So is a product of the host's matrices, if all three of its sides are this long.
LEAST_PRODUCT_SIDE = 512
# cuSOLVER's eigensolver is reported to fail on matrices not much larger than this.
MOST_EIGEN_SIZE = 23_000
# A device adds a product's terms one after another, so long sums are cut into runs.
SHORTEST_RUN = 1024
# A symmetric product is cut into bands of this many columns or more, to skip its upper triangle.
NARROWEST_BAND, MOST_BANDS = 128, 8
# A pass over fewer entries gains too little from Triton's kernels to repay compiling them.
LEAST_FUSED_ENTRIES = 2**24


def block_entries() -> int:
    """The entries in one float64 block. A pass holds a few such blocks at once."""
    return max(int(config.current().working_bytes / 4 / 8), 1)


def fused_on(device: Device | None, n_entries: int) -> bool:
    """Whether a pass over so many entries should run in the kernels of `fused`."""
    if n_entries < LEAST_FUSED_ENTRIES or config.current().backend != "native":
        return False
    return device is not None and device.library == "torch" and _has_triton(device)


@cache
def _has_triton(device: Device) -> bool:
    """The kernels are for Hopper's float64 matrix instructions, and for Triton 3.6 or later."""
    if device.place.type != "cuda" or not find_spec("triton"):
        return False
    try:
        triton = import_module("triton")
        with import_module("torch").cuda.device(device.place):
            target = triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton builds its launcher with the machine's C compiler.
        warn(f"Triton cannot start ({error}), so fastpca's passes on {device} are slower.")
        return False
    version = tuple(map(int, triton.__version__.split(".")[:2]))
    return (target.backend, target.arch) == ("cuda", 90) and version >= (3, 6)


class DeviceBackend:
    """A `Backend`, whose products and solvers take `Resident` matrices too."""

    def __init__(self, device: Device, host: Backend) -> None:
        self.device, self.host, self.xp = device, host, device.xp
        device.require_float64()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.host, name)

    def n_threads(self, seconds: float) -> int:
        return 1

    def project(self, block: Block, vectors: Any, out: Any) -> bool:
        if not isinstance(out, Resident):
            return self.host.project(block, vectors, out)
        out[:] = self.device.put(self.host.standardize(block)) @ self.device.put(vectors).T
        return self.is_finite(out)

    def keep(self, vectors: Any) -> Resident:
        return Resident(self.device.put(vectors), self.device)

    def room(self, shape: tuple[int, int]) -> Resident:
        return self.keep(self.xp.empty(shape, dtype=self.xp.float64, device=self.device.place))

    def row_norms(self, rows: Any) -> Array:
        if not isinstance(rows, Resident):
            return self.host.row_norms(rows)
        return self.device.fetch(self.xp.linalg.vector_norm(rows.values, axis=1))

    def is_finite(self, array: Any) -> bool:
        if not isinstance(array, Resident):
            return self.host.is_finite(array)
        return bool(self.xp.all(self.xp.isfinite(array.values)))

    def matmul(self, left: Any, right: Any) -> Any:
        """Combinations of resident vectors stay on the device. Their inner products do not."""
        is_resident = isinstance(left, Resident) or isinstance(right, Resident)
        is_small = min(*left.shape, right.shape[1]) < LEAST_PRODUCT_SIDE
        if not is_resident and (is_small or left.dtype != np.float64):
            return self.host.matmul(left, right)
        product = self.device.put(left) @ self.device.put(right)
        stays = isinstance(right, Resident) and not right.is_transposed
        return self.keep(product) if stays else self.device.fetch(product)

    @contextmanager
    def solving(self, matrix: Any) -> Iterator[None]:
        """Turn a failure of the library's solver into LinAlgError. CuPy must be asked to raise."""
        is_cupy = self.device.library == "cupy"
        try:
            with import_module("cupyx").errstate(linalg="raise") if is_cupy else nullcontext():
                yield
        except (RuntimeError, np.linalg.LinAlgError) as error:
            if type(error).__name__ == "OutOfMemoryError":  # PyTorch's is a RuntimeError.
                raise
            raise np.linalg.LinAlgError(
                f"The solver of {self.device} failed on a matrix of shape {tuple(matrix.shape)} "
                f"({error}). Ask for a few components, or fit a NumPy copy of the data."
            ) from error

    def eigensolver(self, lower: Any, overwrite: bool = False) -> SymmetricSolver:
        if not LEAST_EIGEN_SIZE <= len(lower) <= MOST_EIGEN_SIZE:
            fetched = np.asarray(lower, order="F" if overwrite else "K")
            return self.host.eigensolver(fetched, overwrite)
        with self.solving(lower):
            values, vectors = reference.eigensolver(self.device.put(lower))
            if not self.is_finite(found := self.device.fetch(values)):
                raise np.linalg.LinAlgError("it returned NaN")
        return _Solved(found, vectors)

    def svd_solver(self, matrix: Any) -> Eigensolver:
        """QR of the long side runs on the device, and the SVD of its triangle on the host."""
        if not isinstance(matrix, Resident):
            return self.host.svd_solver(matrix)
        with self.solving(matrix):
            basis, triangle = self.xp.linalg.qr(matrix.values.T)
        solver, count = self.host.svd_solver(self.device.fetch(triangle).T.copy()), len(matrix)
        vectors = self.device.put(solver.vectors(count)) @ basis.T
        return _Solved(solver.values(count), vectors)


class _Solved(Eigenpairs):
    """Eigenpairs whose vectors are on a device, and are fetched as they are asked for."""

    def vectors(self, count: int) -> Array:
        count = min(count, self.all_vectors.shape[0])
        return np.require(on_host(super().vectors(count)), requirements=["C", "O"])


class DeviceTotals(reference.Totals):
    """Sums of blocks that are already centered. Nothing waits for the device until the end."""

    def __init__(self, width: int, products: bool, device: Device) -> None:
        super().__init__(width, products)
        xp, self.device = device.xp, device
        if products:
            self.product = xp.zeros((width, width), dtype=xp.float64, device=device.place)

    def add_block(self, rows: Any, roots: Any) -> None:
        xp = self.device.xp
        self.sums += (xp.ones_like(rows[:, 0]) if roots is None else roots) @ rows
        if self.products:
            self.add_products(rows)
        else:
            self.squares += xp.linalg.vector_norm(rows, axis=0) ** 2

    def add_products(self, rows: Any) -> None:
        """The lower triangle of ``rows.T @ rows``, from a batch of runs."""
        xp, (height, width) = self.device.xp, rows.shape
        run = min(max(SHORTEST_RUN, 4 * width), height)
        whole = height - height % run
        n_bands = min(max(width // NARROWEST_BAND, 1), MOST_BANDS)
        step = math.ceil(width / n_bands / NARROWEST_BAND) * NARROWEST_BAND
        batches = [xp.reshape(rows[:whole, :], (-1, run, width))]
        for batch in batches + [rows[None, whole:, :]] * (whole < height):
            for start in range(0, width, step):
                stop = min(start + step, width)
                band = xp.matrix_transpose(batch[:, :, start:stop]) @ batch[:, :, :stop]
                self.product[start:stop, :stop] += xp.sum(band, axis=0)

    def matrix(self) -> Array:
        return self.device.fetch(self.product)

    def summarize(self, shift: Array | None, weight: float) -> tuple[Any, ...]:
        found = super().summarize(None if shift is None else self.device.put(shift), weight)
        arrays = (None if array is None else self.device.fetch(array) for array in found[:4])
        return (*arrays, *found[4:])
