/* The SIMD kernels as Cython sees them: one table per instruction set and precision.
 * No kernel allocates, locks or touches Python. Strides count entries, not bytes. */
#ifndef FASTPCA_KERNELS_H
#define FASTPCA_KERNELS_H

#include <stddef.h>

/* Lanes of the widest vector. Buffers padded to a multiple of it suit every table. */
#define FASTPCA_PADDING 16

/* Entries along an axis are read as (x - shift - remainder) * scale. NULL skips a term. */
typedef struct {
    const void *shift, *remainder, *scale;
} Affine;

/* A matrix whose depth axis is the one that products sum over. One stride is 1. */
typedef struct {
    const void *data;
    ptrdiff_t width, depth, width_stride, depth_stride;
    Affine by_width, by_depth;
} View;

/* Running totals for each position on the width axis, weighted by by_depth.scale. */
typedef struct {
    double *sums, *magnitudes, *squares;
} Totals;

typedef struct {
    /* Bytes of scratch for scatter (or, without products, moments), for multiply, and for
     * normal_product with vectors of this shape. */
    size_t (*scatter_scratch)(ptrdiff_t width, int products);
    size_t (*product_scratch)(const View *a, const View *b);
    size_t (*normal_scratch)(ptrdiff_t width, ptrdiff_t depth);

    /* out[p * stride + i] = a(i, p). The stride is padded. */
    void (*standardize)(const View *a, void *out, ptrdiff_t stride);

    /* Add a's sums, absolute sums and squares to the padded totals. */
    void (*moments)(const View *a, const Totals *totals, void *scratch);

    /* Add rows first..last of the lower triangle of a a' to the padded matrix `out`.
     * Unless it is NULL, `totals` gains the sums and absolute sums. */
    void (*scatter)(const View *a, ptrdiff_t first, ptrdiff_t last, double *out,
                    ptrdiff_t stride, const Totals *totals, void *scratch);

    /* out = a b'. */
    void (*multiply)(const View *a, const View *b, void *out, ptrdiff_t stride, void *scratch);

    /* out = vectors a' diag(roots)^2 a, reading a from memory once, and laid out as a is.
     * Only a's by_depth.shift may be set. Roots may be NULL. Vectors are row-major. */
    void (*normal_product)(const View *a, const void *roots, const View *vectors, void *out,
                           void *scratch);

    /* Flip the sign if need be, so the first entry within `tie` of the largest is positive. */
    void (*orient)(void *entries, ptrdiff_t length, double tie);

    /* The largest eigenvalues of a tridiagonal matrix of norm below 1, with no zero beside the
     * diagonal. */
    void (*leading_eigenvalues)(const void *diagonal, const void *beside_squared, ptrdiff_t size,
                                void *out, ptrdiff_t count);
} Kernels;

/* The table for "baseline", "avx2" or "avx512", or NULL where this CPU or build lacks it. */
const Kernels *fastpca_kernels(const char *instruction_set, int entry_bytes);

#endif
