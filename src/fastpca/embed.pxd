# A Projector for Cython code, without the GIL. Nothing is linked: `from fastpca.embed cimport ...`.

from cpython.pycapsule cimport PyCapsule_GetPointer

ctypedef fused real:
    float
    double

# Its layout belongs to the capsule's name, so a client built for another fails in `projection_of`.
ctypedef struct Projection:
    Py_ssize_t n_features, n_components, entry_bytes
    bint (*apply)(const void *state, const void *rows, Py_ssize_t n_rows, void *out) noexcept nogil
    const void *state


cdef inline const Projection *projection_of(object projector) except NULL:
    """Valid for as long as the projector lives."""
    return <const Projection *>PyCapsule_GetPointer(projector.capsule, "fastpca.Projection.1")


cdef inline int project(
    const Projection *projection, const real *rows, Py_ssize_t n_rows, real *out
) noexcept nogil:
    """For row-major arrays. Returns 0, or 1 if a score is not finite, or 2 for another dtype."""
    if sizeof(real) != projection.entry_bytes:
        return 2
    return not projection.apply(projection.state, rows, n_rows, out)
