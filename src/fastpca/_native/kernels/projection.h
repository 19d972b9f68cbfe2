/* A fixed linear map, made ready once, and then applied with no scratch at all. */
#ifndef FASTPCA_PROJECTION_H
#define FASTPCA_PROJECTION_H

#include "dots.h"

static size_t projection_bytes(const View *vectors)
{
    return CACHE_LINE * 2 + interleaved_size(vectors->width, vectors->depth) * ENTRY_BYTES;
}

static void prepare_projection(const View *vectors, Affine affine, void *storage)
{
    Interleaved *ready = (Interleaved *)aligned(storage);
    *ready = interleave(vectors, affine, (real *)((char *)ready + CACHE_LINE));
}

INLINE void row_step(vector *sums, int rows, const real *row, const real *weights, const real *shift,
                     const real *used, ptrdiff_t p, ptrdiff_t count)
{
    vector x = load_first(row + p, count) - load(shift + p);
    if (used)
        x = (vector)((mask)x & (load_first(used + p, count) != 0));
    UNROLL for (int c = 0; c < rows; c++)
        sums[c] += x * load(weights + p * rows + c * LANES);
}

/* One row against one group. Two sets of sums hide the latency of an addition. */
INLINE void row_group(int rows, const real *row, ptrdiff_t depth, const Interleaved *b, ptrdiff_t j,
                      const real *used, real *out)
{
    const real *weights = b->groups + j * b->depth;
    vector even[TILE_ROWS] = {0}, odd[TILE_ROWS] = {0};
    real results[TILE_ROWS + LANES];
    ptrdiff_t p = 0;
    for (; p + 2 * LANES <= depth; p += 2 * LANES) {
        row_step(even, rows, row, weights, b->shift, used, p, LANES);
        row_step(odd, rows, row, weights, b->shift, used, p + LANES, LANES);
    }
    for (; p < depth; p += LANES)
        row_step(even, rows, row, weights, b->shift, used, p, depth - p);
    UNROLL for (int c = 0; c < rows; c++)
        even[c] += odd[c];
    sum_lanes(even, rows, results);
    for (int c = 0; c < smaller(rows, b->width - j); c++)
        out[j + c] = results[c] + b->offsets[j + c];
}

static void apply_projection(const void *storage, const View *a, const void *used, void *out)
{
    const Interleaved *b = (const Interleaved *)aligned((void *)storage);
    /* A tile takes TILE_VECTORS rows at once, and knows nothing of ignored columns. */
    const ptrdiff_t tiled = used ? 0 : a->width - (a->width % TILE_VECTORS == 1);
    const View first = slice(a, 0, tiled, 0, a->depth);
    if (tiled)
        dots(&first, b, out, b->width, 0);
    for (ptrdiff_t i = tiled; i < a->width; i++) {
        const real *row = advanced(a->data, i * a->width_stride);
        real *to = (real *)out + i * b->width;
        for (ptrdiff_t j = 0; j < b->width; j += TILE_ROWS)
            if (group_rows(b->width - j) < TILE_ROWS)
                row_group(TILE_ROWS / 2, row, a->depth, b, j, used, to);
            else if (used)
                row_group(TILE_ROWS, row, a->depth, b, j, used, to);
            else
                row_group(TILE_ROWS, row, a->depth, b, j, NULL, to);
    }
}

#endif
