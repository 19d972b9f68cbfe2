"""The passes that suit a table, and those of a stored table: its chunks' passes, merged."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastpca import _config
from fastpca._backends.interface import Backend
from fastpca._sources.inputs import each_chunk
from fastpca._sources.passes import Centered
from fastpca._sources.sparse_passes import SparseCentered
from fastpca._sources.tables import Table
from fastpca._types import Array, DType


def matrix_of(table: Table, backend: Backend, dtype: DType, *terms: Array | None) -> Centered:
    """`Centered`, by the class that reads this table best."""
    kind = Chunked if table.is_stored else SparseCentered if table.is_sparse else Centered
    return kind(table, backend, dtype, *terms)


class Chunked(Centered):
    """Each pass reads the table once, in order."""

    def _each_chunk(self, visit: Callable[[slice, Centered], None]) -> None:
        def with_terms(rows: slice, chunk: Table) -> None:
            roots = None if self.roots is None else self.roots[rows]
            terms = (self.shift, self.remainder, self.scale, roots, self.cancelling)
            visit(rows, matrix_of(chunk, self.backend, self.dtype, *terms))

        each_chunk(self.table, with_terms)

    def _stack(self, out: Array, part_of: Callable[[Centered], Any]) -> Array:
        self._each_chunk(lambda rows, chunk: out.__setitem__(rows, part_of(chunk)))
        return out

    def _sum(self, parts_of: Callable[[slice, Centered], tuple[Array, ...]]) -> list[Array]:
        sums: list[Array] = []

        def add(rows: slice, chunk: Centered) -> None:
            parts = parts_of(rows, chunk)
            if not sums:
                sums.extend(np.zeros(part.shape) for part in parts)
            for total, part in zip(sums, parts, strict=True):
                total += part

        self._each_chunk(add)
        return sums

    def project(
        self, vectors: Array, factors: Array | None = None, offsets: Array | None = None
    ) -> Array:
        out = np.empty((self.table.shape[0], len(vectors)), self.dtype)
        return self._stack(out, lambda chunk: chunk.project(vectors, factors, offsets))

    def back_project(self, weights: Array) -> Array:
        (image,) = self._sum(lambda rows, chunk: (chunk.back_project(weights[:, rows]),))
        return image.astype(self.dtype, copy=False)

    def normal_product(self, vectors: Array) -> Array:
        return self._sum(lambda _, chunk: (chunk.normal_product(vectors),))[0]

    def score_products(self, vectors: Array, with_image: bool) -> tuple[Array, Array]:
        products, image = self._sum(lambda _, chunk: chunk.score_products(vectors, with_image))
        return products, image

    def distances(self, vectors: Array, weights: Array) -> tuple[Array, Array]:
        out = np.empty((self.table.shape[0], 2))
        self._stack(out, lambda chunk: np.stack(chunk.distances(vectors, weights), axis=1))
        return out[:, 0].copy(), out[:, 1].copy()

    def triangle(self, start: Array | None = None) -> Array:
        def extend(rows: slice, chunk: Centered) -> None:
            nonlocal start
            start = chunk.triangle(start)

        self._each_chunk(extend)
        assert start is not None
        return start

    def copy(self) -> Array:
        return self._stack(np.empty(self.table.shape, self.dtype), lambda chunk: chunk.copy())

    def gram_panel(self) -> int | None:
        return max(int(_config.current().working_bytes / 6 / (8 * self.table.shape[1])), 8)
