/* a'(a v) for a block of vectors: both products use each slab of rows while it is in cache. */
#ifndef FASTPCA_NORMAL_PRODUCT_H
#define FASTPCA_NORMAL_PRODUCT_H

#include "multiply.h"

#include <stdlib.h>
#define ROW_MAJOR_SLAB (getenv("SLAB") ? atoi(getenv("SLAB")) : 24)
#define COLUMN_MAJOR_SLAB (getenv("SLAB") ? atoi(getenv("SLAB")) : 192)
#define LONGEST_SLAB 1536

static size_t normal_scratch(ptrdiff_t width, ptrdiff_t depth)
{
    ptrdiff_t interleaved = interleaved_size(width, larger(depth, LONGEST_SLAB));
    return (MULTIPLY_SCRATCH + width * LONGEST_SLAB + interleaved) * ENTRY_BYTES + CACHE_LINE;
}

static void weigh(const View *scores, const real *roots)
{
    real *entries = (real *)scores->data;
    for (ptrdiff_t v = 0; roots && v < scores->width; v++)
        for (ptrdiff_t row = 0; row < scores->depth; row++)
            entries[v * scores->width_stride + row * scores->depth_stride] *= roots[row] * roots[row];
}

static void normal_product(const View *a, const void *roots, const View *vectors, void *out,
                           void *scratch)
{
    const int row_major = a->depth_stride == 1;
    const ptrdiff_t count = vectors->width, rows = row_major ? ROW_MAJOR_SLAB : COLUMN_MAJOR_SLAB;
    const double work = 2.0 * rows * a->depth * round_up(count, TILE_ROWS / 2);
    real *packing = aligned(scratch), *scores = packing + MULTIPLY_SCRATCH;
    real *interleaving = scores + count * LONGEST_SLAB;
    Interleaved ready = {0};
    if (row_major)
        ready = interleave(vectors, a->by_depth, interleaving);
    for (ptrdiff_t i = 0; i < a->width; i += rows) {
        View slab = slice(a, i, rows, 0, a->depth), columns = transposed(&slab);
        Lookahead ahead = look_at(slice(a, i + rows, rows, 0, a->depth), work);
        if (row_major) {
            View slab_scores = {scores, count, slab.width, 1, count, {0}, {0}};
            dots(&slab, &ready, scores, count, 0, &ahead);
            weigh(&slab_scores, advanced(roots, i));
            multiply_packed(&slab_scores, &columns, out, a->depth, i > 0, packing, &ahead);
        } else {
            View slab_scores = {scores, count, slab.width, rows, 1, {0}, {0}};
            multiply_packed(vectors, &slab, scores, rows, 0, packing, &ahead);
            weigh(&slab_scores, advanced(roots, i));
            ready = interleave(&slab_scores, columns.by_depth, interleaving);
            dots(&columns, &ready, out, count, i > 0, &ahead);
        }
    }
}

#endif
