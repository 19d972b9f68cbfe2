# The loops of the robust estimators, and of sparse loadings.

from libc.math cimport fabs, sqrt


def shrink(
    const double[:, :] rows not None,
    const double[:, ::1] fitted not None,
    double[:, ::1] cleaned not None,
    double[:, ::1] duals not None,
    const double[::1] bounds not None,
    const double[::1] decays not None,
):
    """One step of pursuit for all but the low-rank part. Returns three sums of squares by row."""
    cdef ptrdiff_t n = rows.shape[0], d = rows.shape[1], i
    heights = (fitted.shape[0], cleaned.shape[0], duals.shape[0], bounds.shape[0], decays.shape[0])
    if heights != (n,) * 5 or (fitted.shape[1], cleaned.shape[1], duals.shape[1]) != (d,) * 3:
        raise ValueError("The rows, their state and their bounds do not match.")
    if d > 1 and rows.strides[1] != sizeof(double):
        raise ValueError("Expected contiguous rows.")
    out = new_matrix(n, 3, cnp.NPY_DOUBLE)
    cdef double[:, ::1] sums = out
    with nogil:
        for i in range(n):
            double_.shrink(
                &rows[i, 0], &fitted[i, 0], &cleaned[i, 0], &duals[i, 0], d, bounds[i], decays[i],
                &sums[i, 0],
            )
    return out.T


def row_peaks(const double[:, ::1] rows not None):
    """The largest magnitude in each row."""
    out = new_vector(rows.shape[0])
    cdef double[::1] peaks = out
    cdef ptrdiff_t i, j, last = rows.shape[1] - 1
    cdef double front, back
    with nogil:
        for i in range(rows.shape[0]):
            front = back = 0  # Two chains, to halve the wait for each maximum.
            for j in range((last + 2) // 2):
                front, back = max(fabs(rows[i, j]), front), max(fabs(rows[i, last - j]), back)
            peaks[i] = max(front, back)
    return out


def tightest_windows(const double[:, ::1] rows not None, ptrdiff_t size):
    """For each sorted row, the mean and variance of its tightest run of so many entries."""
    cdef ptrdiff_t n = rows.shape[1], i, j, middle = n - size
    if not n < 2 * size <= 2 * n:
        raise ValueError("A window must hold over half of a row.")
    out = new_matrix(2, rows.shape[0], cnp.NPY_DOUBLE)
    cdef double[:, ::1] best = out, below = new_matrix(middle + 1, 2, cnp.NPY_DOUBLE)
    cdef double gap, total, squares, mean, variance
    with nogil:
        for i in range(rows.shape[0]):
            # Sums run outward from an entry that all windows share, so no outlier is subtracted.
            below[middle, 0] = below[middle, 1] = total = squares = 0
            for j in range(middle - 1, -1, -1):
                gap = rows[i, j] - rows[i, middle]
                below[j, 0], below[j, 1] = below[j + 1, 0] + gap, below[j + 1, 1] + gap * gap
            best[0, i], best[1, i] = rows[i, middle], INFINITY
            for j in range(middle, n):
                gap = rows[i, j] - rows[i, middle]
                total, squares = total + gap, squares + gap * gap
                if j >= size - 1:
                    mean = (total + below[j - size + 1, 0]) / size
                    variance = (squares + below[j - size + 1, 1]) / size - mean * mean
                    if variance < best[1, i]:
                        best[0, i], best[1, i] = rows[i, middle] + mean, max(variance, 0)
    return out


cdef double *less_the_others(
    const double[:, ::1] overlaps, const double[:, ::1] targets, double[:, ::1] rows, ptrdiff_t i,
    double *pull,
) noexcept nogil:
    """What is left of a row's target, once the other rows have had their say."""
    cdef ptrdiff_t other, j, length = rows.shape[1]
    cdef const double *row
    cdef double weight
    for j in range(length):
        pull[j] = targets[i, j]
    for other in range(rows.shape[0]):
        weight, row = overlaps[i, other], &rows[other, 0]
        if other != i and weight != 0:
            for j in range(length):
                pull[j] -= weight * row[j]
    return pull


cdef int require_system(
    const double[:, ::1] overlaps, const double[:, ::1] targets, double[:, ::1] rows
) except -1:
    sizes = (overlaps.shape[0], overlaps.shape[1], targets.shape[0])
    if sizes != (rows.shape[0],) * 3 or targets.shape[1] != rows.shape[1]:
        raise ValueError("The overlaps, the targets and the rows do not match.")
    return 0


def sweep_lasso(
    const double[:, ::1] overlaps not None,
    const double[:, ::1] targets not None,
    double[:, ::1] rows not None,
    double penalty,
    int n_sweeps,
):
    """Coordinate descent, for every column at once. Returns the sum of the magnitudes."""
    require_system(overlaps, targets, rows)
    cdef ptrdiff_t i, j, length = rows.shape[1]
    cdef double[::1] room = new_vector(length + 1)
    cdef double *pull
    cdef double *row
    cdef double inverse, total = 0
    with nogil:
        for _ in range(n_sweeps):
            for i in range(rows.shape[0]):
                pull, row = less_the_others(overlaps, targets, rows, i, &room[0]), &rows[i, 0]
                inverse = 1 / overlaps[i, i] if overlaps[i, i] > 0 else 0
                for j in range(length):
                    row[j] = (pull[j] - max(min(pull[j], penalty), -penalty)) * inverse
        for i in range(rows.shape[0]):
            for j in range(length):
                total += fabs(rows[i, j])
    return total


def sweep_directions(
    const double[:, ::1] overlaps not None,
    const double[:, ::1] targets not None,
    double[:, ::1] rows not None,
):
    """Least squares for one row after another, each of length 1 at most."""
    require_system(overlaps, targets, rows)
    cdef ptrdiff_t i, j, length = rows.shape[1]
    cdef double[::1] room = new_vector(length + 1)
    cdef double *pull
    cdef double squares, inverse
    with nogil:
        for i in range(rows.shape[0]):
            if overlaps[i, i] > 0:
                pull, squares = less_the_others(overlaps, targets, rows, i, &room[0]), 0
                for j in range(length):
                    squares += pull[j] * pull[j]
                inverse = 1 / max(sqrt(squares), overlaps[i, i])
                for j in range(length):
                    rows[i, j] = pull[j] * inverse
