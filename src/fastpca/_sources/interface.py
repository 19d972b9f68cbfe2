"""What the solvers may ask of a source."""

from typing import NamedTuple, Protocol

from fastpca._backends.interface import Backend
from fastpca._sources.weights import RowWeights
from fastpca._types import Array, DType


class Layout(NamedTuple):
    """What decides the cost of a source's passes, beside its shape."""

    density: float = 1
    is_sparse: bool = False
    by_rows_only: bool = False
    disk_bytes: float = 0  # Read in each pass.
    on_device: bool = False  # Where all passes are float64.


class Source(Protocol):
    """The matrix A of the accuracy contract, divided by ``2**exponent``.

    `summarize` comes first. Each method after `gram` reads the data once.
    """

    backend: Backend
    shape: tuple[int, ...]
    dtype: DType  # Of results.
    rows: RowWeights
    center: bool
    layout: Layout
    passes: int

    # Known after `summarize`:
    precision: DType | None  # In which the summary was computed.
    exponent: int
    squares: Array  # Of A's columns.
    widest: float  # The greatest of them.
    total: float  # Their sum.
    live: Array | None  # The columns that vary, unless all do.
    rank_bound: int  # Components past it have no variance, whatever the numbers.
    scatter: Array | None  # The lower triangle of A'A, if it was asked for.

    def summarize(self, precision: DType, *, scatter: bool) -> None:
        """Find the column statistics, and if asked the scatter matrix, in one pass."""

    def storage_noise(self) -> Array:
        """For each of A's columns, the sum of squares of a unit in the last place of its input."""

    def greatest_storage_noise(self) -> float:
        """A quick bound on that."""

    def gram(self, precision: DType) -> Array:
        """The lower triangle of AA'."""

    def triangle(self) -> Array:
        """The R factor of A."""

    def copy(self, columns: Array) -> Array:
        """These columns of A in float64, for the backend's `svd_solver`."""

    def back_project(self, weights: Array, precision: DType) -> Array:
        """``weights @ A``."""

    def normal_product(self, vectors: Array, precision: DType) -> Array:
        """``vectors @ A.T @ A``, as float64, and kept by the backend if the vectors are."""

    def score_products(self, vectors: Array, with_image: bool) -> tuple[Array, Array]:
        """For the scores B = A V', the lower triangle of B'B and, if asked, B'A."""

    def residual(self, vectors: Array) -> float:
        """The sum of squares of A outside the span of these orthonormal vectors."""
