"""Reading input: frames' buffers, half precision, Python's numbers, and some sparse columns."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble, PyFloat_Check
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from fastpca._native.views cimport Indices, entry_type

import numpy as np

ctypedef fused real:
    float
    double

ctypedef fused stored:
    cnp.npy_byte
    cnp.npy_ubyte
    cnp.npy_short
    cnp.npy_ushort
    cnp.npy_int
    cnp.npy_uint
    cnp.npy_longlong
    cnp.npy_ulonglong
    float
    double

ctypedef fused index_type:
    cnp.int32_t
    cnp.int64_t

# The value of each float16. Looking it up is quicker than NumPy's conversion, on any processor.
cdef const float[::1] halves = np.arange(2**16, dtype="u2").view("f2").astype("f4")

# Arrow's C data interface, whose layout is fixed: arrow.apache.org/docs/format/CDataInterface.html
cdef struct ArrowSchema:
    const char *format
    const char *name
    const char *metadata
    int64_t flags, n_children
    void *children
    void *dictionary
    void (*release)(ArrowSchema *) noexcept
    void *private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const char **buffers
    void *children
    void *dictionary
    void (*release)(ArrowArray *) noexcept
    void *private_data

cdef struct ArrowStream:
    int (*get_schema)(ArrowStream *, ArrowSchema *) noexcept
    int (*get_next)(ArrowStream *, ArrowArray *) noexcept

# Types go by Arrow's letters, in which "b" is a bit. NumPy's bool is read as a byte.
cdef dict LETTERS = dict(zip(map(np.dtype, "?bBhHiIqQefd"), b"CcCsSiIlLefg"))
cdef dict SIZES = {letter: dtype.itemsize for dtype, letter in LETTERS.items()} | {ord("b"): 0}

# Consecutive rows of one column.
cdef struct Piece:
    char letter
    const char *data
    ptrdiff_t stride  # In bytes.
    ptrdiff_t first, stop  # Its rows in the frame.
    const uint8_t *mask  # pandas marks gaps with a byte each.
    const uint8_t *valid  # Arrow marks what is present with a bit each.
    ArrowArray owner  # Zero for a NumPy array.


cdef inline void cast(
    const stored *values, ptrdiff_t stride, ptrdiff_t n, real *out
) noexcept nogil:
    cdef ptrdiff_t i
    if stride == sizeof(stored):  # The compiler vectorizes this loop.
        for i in range(n):
            out[i] = <real>values[i]
    else:
        for i in range(n):
            out[i] = <real>(<const stored *>(<const char *>values + i * stride))[0]


cdef inline void cast_halves(
    const char *at, ptrdiff_t stride, ptrdiff_t n, real *out
) noexcept nogil:
    cdef const float *table = &halves[0]
    cdef ptrdiff_t i
    for i in range(n):
        out[i] = table[(<const uint16_t *>(at + i * stride))[0]]


cdef inline bint bit(const void *bits, ptrdiff_t index) noexcept nogil:
    return (<const uint8_t *>bits)[index >> 3] >> (index & 7) & 1


cdef void read_piece(const Piece *piece, ptrdiff_t row, ptrdiff_t n, real *out) noexcept nogil:
    cdef ptrdiff_t i, stride = piece.stride, start = row - piece.first + piece.owner.offset
    cdef const char *at = piece.data + start * stride
    cdef char letter = piece.letter
    if letter == b"g":
        cast(<const double *>at, stride, n, out)
    elif letter == b"f":
        cast(<const float *>at, stride, n, out)
    elif letter == b"e":
        cast_halves(at, stride, n, out)
    elif letter == b"c":
        cast(<const cnp.npy_byte *>at, stride, n, out)
    elif letter == b"C":
        cast(<const cnp.npy_ubyte *>at, stride, n, out)
    elif letter == b"s":
        cast(<const cnp.npy_short *>at, stride, n, out)
    elif letter == b"S":
        cast(<const cnp.npy_ushort *>at, stride, n, out)
    elif letter == b"i":
        cast(<const cnp.npy_int *>at, stride, n, out)
    elif letter == b"I":
        cast(<const cnp.npy_uint *>at, stride, n, out)
    elif letter == b"l":
        cast(<const cnp.npy_longlong *>at, stride, n, out)
    elif letter == b"L":
        cast(<const cnp.npy_ulonglong *>at, stride, n, out)
    else:
        for i in range(n):
            out[i] = bit(piece.data, start + i)
    cdef uint8_t has_gaps = 0
    if piece.mask:
        for i in range(n):
            has_gaps |= piece.mask[start + i]
        for i in range(n if has_gaps else 0):
            out[i] = NAN if piece.mask[start + i] else out[i]
    if piece.valid:
        for i in range(n):
            out[i] = out[i] if bit(piece.valid, start + i) else NAN


cdef void read_column(
    const Piece *pieces, ptrdiff_t count, ptrdiff_t row, ptrdiff_t n, real *out
) noexcept nogil:
    while count > 1:  # Bisect for the piece that holds the first row.
        if pieces[count // 2 - 1].stop <= row:
            pieces += count // 2
        count -= count // 2
    while n:
        count = min(n, pieces.stop - row)
        read_piece(pieces, row, count, out)
        row += count
        out += count
        n -= count
        pieces += 1


cdef class Buffers:
    """Where the columns of a frame lie in memory. It keeps that memory alive."""

    cdef Piece *pieces
    cdef ptrdiff_t n_pieces, capacity, n_rows
    cdef cnp.npy_intp[:, ::1] spans  # For each column, its first piece and the number of them.
    cdef list arrays

    def __cinit__(self, ptrdiff_t n_rows, ptrdiff_t n_columns):
        self.n_rows, self.spans, self.arrays = n_rows, np.zeros((n_columns, 2), np.intp), []
        self.pieces, self.capacity = <Piece *>PyMem_Calloc(n_columns, sizeof(Piece)), n_columns
        if not self.pieces:
            raise MemoryError

    def __dealloc__(self):
        for i in range(self.n_pieces):
            if self.pieces[i].owner.release:
                self.pieces[i].owner.release(&self.pieces[i].owner)
        PyMem_Free(self.pieces)

    cdef int append(self, ptrdiff_t column, Piece piece) except -1:
        if not 0 <= column < self.spans.shape[0]:
            raise IndexError("The frame has no such column.")
        if self.n_pieces == self.capacity:
            grown = PyMem_Realloc(self.pieces, 2 * self.capacity * sizeof(Piece))
            if not grown:
                raise MemoryError
            self.pieces, self.capacity = <Piece *>grown, 2 * self.capacity
        if piece.first == 0:
            self.spans[column, 0] = self.n_pieces
        self.pieces[self.n_pieces] = piece
        self.n_pieces += 1
        if piece.stop == self.n_rows:  # Only a complete column can be read.
            self.spans[column, 1] = self.n_pieces - self.spans[column, 0]
        return 0

    def add_array(self, columns, cnp.ndarray values not None, cnp.ndarray mask=None):
        """Take a vector, or each row of a matrix, as a column. False if the type is unknown."""
        cdef int last = cnp.PyArray_NDIM(values) - 1
        if values.dtype not in LETTERS or not cnp.PyArray_ISALIGNED(values):
            return False
        if mask is not None and not cnp.PyArray_IS_C_CONTIGUOUS(mask):
            mask = mask.copy()
        if (
            last not in (0, 1)
            or (values.shape[last], values.shape[0] if last else 1) != (self.n_rows, len(columns))
            or (mask is not None and cnp.PyArray_NBYTES(mask) != self.n_rows)
        ):
            raise ValueError("The values, the mask and the frame do not match.")
        self.arrays.append((values, mask))
        cdef Piece piece
        memset(&piece, 0, sizeof(Piece))
        piece.letter, piece.data = LETTERS[values.dtype], cnp.PyArray_BYTES(values)
        piece.stride, piece.stop = values.strides[last], self.n_rows
        if mask is not None:
            piece.mask = <const uint8_t *>cnp.PyArray_DATA(mask)
        for column in columns:
            self.append(column, piece)
            piece.data += values.strides[0]
        return True

    def add_arrow(self, ptrdiff_t column, capsule):
        """Take the chunks of an Arrow stream as a column. False if the type is unknown."""
        stream = <ArrowStream *>PyCapsule_GetPointer(capsule, "arrow_array_stream")
        cdef ArrowSchema schema
        cdef ArrowArray chunk
        cdef ptrdiff_t row = 0
        if stream.get_schema(stream, &schema):
            return False
        cdef char letter = 0 if schema.dictionary or schema.format[1] else schema.format[0]
        schema.release(&schema)
        if letter not in SIZES:
            return False
        cdef Piece piece
        piece.letter, piece.stride, piece.mask = letter, SIZES[letter], NULL
        while row < self.n_rows and not stream.get_next(stream, &chunk) and chunk.release:
            piece.data, piece.owner, piece.valid = chunk.buffers[1], chunk, NULL
            piece.first, piece.stop = row, row + chunk.length
            if chunk.null_count:
                piece.valid = <const uint8_t *>chunk.buffers[0]
            self.append(column, piece)
            row += chunk.length
        return row == self.n_rows

    def read(self, rows, Indices columns not None, cnp.ndarray out not None):
        """Fill a column-major block from a range or an array of rows, with NaN for gaps.

        Columns that were not added are left as they are.
        """
        cdef bint is_double = entry_type(out) == cnp.NPY_DOUBLE
        cdef bint is_run = type(rows) is range and rows.step == 1
        cdef Indices starts = np.asarray(rows[:1] if is_run else rows, np.intp)
        cdef ptrdiff_t i, j, count, n = len(rows), run = n if is_run else 1
        cdef ptrdiff_t size = cnp.PyArray_ITEMSIZE(out)
        if (<object>out).shape != (n, columns.shape[0]) or (n > 1 and out.strides[0] != size):
            raise ValueError("The output must be column-major, with the shape of the block.")
        for i in range(starts.shape[0]):
            if not 0 <= starts[i] <= self.n_rows - run:
                raise IndexError("The frame has no such row.")
        for j in range(columns.shape[0]):
            if not 0 <= columns[j] < self.spans.shape[0]:
                raise IndexError("The frame has no such column.")
        cdef const Piece *pieces
        cdef char *to
        with nogil:
            for j in range(columns.shape[0]):
                pieces, count = self.pieces + self.spans[columns[j], 0], self.spans[columns[j], 1]
                for i in range(starts.shape[0] if count else 0):
                    to = cnp.PyArray_BYTES(out) + j * cnp.PyArray_STRIDE(out, 1) + i * size
                    if is_double:
                        read_column(pieces, count, starts[i], run, <double *>to)
                    else:
                        read_column(pieces, count, starts[i], run, <float *>to)


def new_buffers(n_rows, n_columns):
    return Buffers(n_rows, n_columns)


def widen_halves(cnp.ndarray block not None):
    """A float16 matrix as float64, in the same order."""
    if block.dtype != np.float16 or cnp.PyArray_NDIM(block) != 2:
        raise TypeError("Expected a float16 matrix in native byte order.")
    if abs(block.strides[0]) < abs(block.strides[1]):
        return widen_halves(block.T).T
    if not cnp.PyArray_ISALIGNED(block):
        block = block.copy()
    out = np.empty((<object>block).shape)
    cdef double[:, ::1] wide = out
    cdef ptrdiff_t i, down = block.strides[0], across = block.strides[1]
    with nogil:
        for i in range(wide.shape[0]):
            cast_halves(cnp.PyArray_BYTES(block) + i * down, across, wide.shape[1], &wide[i, 0])
    return out


cdef enum:
    INTEGER = 1
    FLOAT = 2
    OTHER = 4


cdef inline int unbox(value, double *out) except -1:
    """Store a float, None, or an integer under `integers.LARGE`, and return what it was."""
    cdef int overflow
    cdef long long whole
    if type(value) is int or type(value) is bool:
        out[0] = whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        return OTHER if overflow or not -(1LL << 52) < whole < 1LL << 52 else INTEGER
    if value is not None and not PyFloat_Check(value):
        return OTHER
    out[0] = NAN if value is None else PyFloat_AsDouble(value)
    return FLOAT


def unbox_objects(cnp.ndarray block not None):
    """A matrix of plain numbers as float64, or None if it holds any other object."""
    if cnp.PyArray_TYPE(block) != cnp.NPY_OBJECT or cnp.PyArray_NDIM(block) != 2:
        raise TypeError("Expected a matrix of objects.")
    if abs(block.strides[0]) < abs(block.strides[1]):
        out = unbox_objects(block.T)
        return None if out is None else out.T
    out = np.empty((<object>block).shape)
    cdef double[:, ::1] numbers = out
    cdef ptrdiff_t i, j, down = block.strides[0], across = block.strides[1]
    cdef PyObject *value
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            memcpy(&value, cnp.PyArray_BYTES(block) + i * down + j * across, sizeof(value))
            if not value or unbox(<object>value, &numbers[i, j]) == OTHER:
                return None
    return out


@cython.boundscheck(True)  # Without the GIL, another thread could change a list meanwhile.
def unbox_rows(rows):
    """Equal lists or tuples of plain numbers as float64 or int64, and anything else as None."""
    if not rows or type(rows[0]) not in (list, tuple):
        return None
    out = np.empty((len(rows), len(rows[0])))
    cdef double[:, ::1] numbers = out
    cdef ptrdiff_t i, j
    cdef int seen = 0
    cdef list entries
    for i in range(numbers.shape[0]):
        row = rows[i]
        if type(row) not in (list, tuple) or len(row) != numbers.shape[1]:
            return None
        entries = row if type(row) is list else list(row)
        for j in range(numbers.shape[1]):
            seen |= unbox(entries[j], &numbers[i, j])
        if seen & OTHER:
            return None
    return out.astype(np.int64) if seen == INTEGER else out


def _select(
    cnp.ndarray values, const index_type[::1] indices, Indices begins, Indices ends,
    const cnp.int32_t[::1] places,
):
    cdef ptrdiff_t i, p, kept = 0, most = 1, n = begins.shape[0]
    cdef ptrdiff_t size = cnp.PyArray_ITEMSIZE(values)
    for i in range(n):
        most += ends[i] - begins[i]
    found = np.empty(most, values.dtype), np.empty(most, np.int32), np.zeros(n + 1, np.intp)
    cdef const char *given = cnp.PyArray_BYTES(values)
    cdef char *taken = cnp.PyArray_BYTES(found[0])
    cdef cnp.int32_t[::1] new_indices = found[1]
    cdef cnp.npy_intp[::1] starts = found[2]
    cdef cnp.int32_t place
    with nogil:
        for i in range(n):
            # Every entry is written, and the next overwrites it unless it is kept. A branch on
            # that could not be predicted.
            for p in range(begins[i], ends[i]):
                new_indices[kept] = place = places[indices[p]]
                if size == 4:
                    memcpy(taken + 4 * kept, given + 4 * p, 4)
                elif size == 8:
                    memcpy(taken + 8 * kept, given + 8 * p, 8)
                else:
                    memcpy(taken + size * kept, given + size * p, size)
                kept += place >= 0
            starts[i + 1] = kept
    return found[0][:kept], found[1][:kept], found[2]


def select_columns(block, columns, places):
    """A block of CSR rows with only these columns. Its indices are trusted, as in `sparse`."""
    if block.by_columns or len(places) != block.shape[1] or len(block.begins) != len(block.ends):
        raise ValueError("Expected CSR rows, and a place for each column.")
    given = np.ascontiguousarray(block.values)
    values, indices, starts = _select(given, block.indices, block.begins, block.ends, places)
    n = len(block.begins)
    return type(block)(values, indices, starts[:n], starts[1:], (n, len(columns)))
