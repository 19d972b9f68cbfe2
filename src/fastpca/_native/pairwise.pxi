# Kernel matrices: their tiles, products with them, and their centering.

from kernels cimport FASTPCA_MIRRORED_PADDING, Formula, Side

# In the order of the enumerations in kernels.h.
cdef tuple TERMS = ("product", "expanded", "squared", "absolute", "chi2")
cdef tuple SHAPES = ("identity", "exp", "tanh", "power")


def pairwise(formula, left, right, cnp.ndarray out not None, bint add=False):
    """The formula for each row of one block with each row of the other."""
    term, shape, factor, constant, degree, offset = formula
    cdef Formula ready = Formula(
        TERMS.index(term), SHAPES.index(shape), factor, constant, degree, offset
    )
    cdef int kind = block_type(left)
    cdef View a = view_of_block(left, kind), b = view_of_block(right, kind)
    cdef View to = view_of(out, kind)
    if to.depth > 1 and to.depth_stride != 1 or not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("The output must be writable, with contiguous rows.")
    if (to.width, to.depth, a.depth) != (a.width, b.width, b.depth):
        raise ValueError("The blocks and the output do not match.")
    cdef const Kernels *kernels = kernels_for(kind)
    cdef Scratch scratch = new_scratch(kernels.pairwise_scratch(a.depth))
    with nogil:
        kernels.pairwise(&ready, &a, &b, <void *>to.data, to.width_stride, add, scratch.bytes)


def add_mirrored(
    cnp.ndarray tile not None,
    ptrdiff_t top,
    ptrdiff_t left,
    cnp.ndarray vectors not None,
    cnp.ndarray sums not None,
):
    """Add the products of column vectors with a tile at (top, left), and with its transpose."""
    cdef int kind = plain_type(tile, 2)
    if kind < 0 or plain_type(vectors, 2) != cnp.NPY_DOUBLE or plain_type(sums, 2) != cnp.NPY_DOUBLE:
        raise TypeError("Expected a row-major tile, and row-major float64 vectors and sums.")
    cdef ptrdiff_t height = tile.shape[0], width = tile.shape[1], count = vectors.shape[1]
    if (
        not cnp.PyArray_SAMESHAPE(vectors, sums)
        or not cnp.PyArray_ISWRITEABLE(sums)
        or count % FASTPCA_MIRRORED_PADDING
        or min(top, left) < 0
        or max(top + height, left + width) > vectors.shape[0]
    ):
        raise ValueError("The tile, the vectors and the sums do not match.")
    cdef const double *given = <const double *>cnp.PyArray_DATA(vectors)
    cdef double *to = <double *>cnp.PyArray_DATA(sums)
    cdef Side down = Side(given + top * count, to + top * count)
    cdef Side across = Side(given + left * count, to + left * count)
    cdef const void *entries = cnp.PyArray_DATA(tile)
    cdef const Kernels *kernels = kernels_for(kind)
    with nogil:
        kernels.add_mirrored(entries, height, width, down, across, count)


def double_center(double[:, ::1] upper not None):
    """Center the rows and columns of a symmetric matrix in place. Returns the means removed."""
    cdef ptrdiff_t size = upper.shape[0], i, j
    if upper.shape[1] != size:
        raise ValueError("Expected a square matrix.")
    removed = new_vector(size)
    cdef double[::1] means = removed
    cdef double total, grand = 0
    means[:] = 0
    with nogil:
        for i in range(size):
            total = upper[i, i]
            for j in range(i + 1, size):
                total += upper[i, j]
                means[j] += upper[i, j]
            means[i] = (means[i] + total) / size
            grand += means[i]
        grand /= size
        for i in range(size):
            total = means[i] - grand
            for j in range(i, size):
                upper[i, j] = upper[i, j] - means[j] - total
    return removed
