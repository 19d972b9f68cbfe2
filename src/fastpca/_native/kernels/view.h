/* Slicing views, and fetching the next slice from memory during the arithmetic on this one. */
#ifndef FASTPCA_VIEW_H
#define FASTPCA_VIEW_H

#include "kernels.h"
#include "simd.h"

#define CACHE_LINE 64

INLINE real *aligned(void *scratch)
{
    return (real *)((char *)scratch + (-(uintptr_t)scratch & (CACHE_LINE - 1)));
}

INLINE const real *advanced(const void *entries, ptrdiff_t count)
{
    return entries ? (const real *)entries + count : NULL;
}

INLINE Affine affine_from(Affine affine, ptrdiff_t first)
{
    return (Affine){advanced(affine.shift, first), advanced(affine.remainder, first),
                    advanced(affine.scale, first)};
}

INLINE int only_shifts(Affine affine) { return !affine.remainder && !affine.scale; }
INLINE int is_identity(Affine affine) { return !affine.shift && only_shifts(affine); }

/* Up to width x depth entries from (i, p) on; empty past the end. */
INLINE View slice(const View *a, ptrdiff_t i, ptrdiff_t width, ptrdiff_t p, ptrdiff_t depth)
{
    if (i >= a->width || p >= a->depth)
        return (View){0};
    return (View){advanced(a->data, i * a->width_stride + p * a->depth_stride),
                  smaller(width, a->width - i),
                  smaller(depth, a->depth - p),
                  a->width_stride,
                  a->depth_stride,
                  affine_from(a->by_width, i),
                  affine_from(a->by_depth, p)};
}

INLINE View transposed(const View *a)
{
    return (View){a->data,         a->depth,    a->width,   a->depth_stride,
                  a->width_stride, a->by_depth, a->by_width};
}

/* A cursor over the contiguous runs of a slice. Kernels report their work to it, and it
 * prefetches in step, so that a pass costs the larger of its reads and its flops, not the sum. */
typedef struct {
    uintptr_t next, run_end;
    ptrdiff_t run_bytes, stride_bytes, runs_left;
    int64_t pace, credit; /* In cache lines, fixed point. */
} Lookahead;

#define ONE_LINE ((int64_t)1 << 24)
/* Kernels report after this many steps of their inner loops. */
#define REPORT_STEPS 8

/* Spread the fetching of `a` over `work` multiply-adds. */
INLINE Lookahead look_at(View a, double work)
{
    if (a.width == 0)
        return (Lookahead){0};
    if (a.depth_stride != 1)
        a = transposed(&a);
    ptrdiff_t runs = a.width, length = a.depth;
    if (a.width_stride == length) {
        length *= runs;
        runs = 1;
    }
    ptrdiff_t run_bytes = length * ENTRY_BYTES;
    double lines = (double)runs * (run_bytes / CACHE_LINE + 1);
    return (Lookahead){(uintptr_t)a.data & -(uintptr_t)CACHE_LINE,
                       (uintptr_t)a.data + run_bytes,
                       run_bytes,
                       a.width_stride * ENTRY_BYTES,
                       runs,
                       (int64_t)(ONE_LINE * lines * LANES * REPORT_STEPS / work) + 1,
                       0};
}

/* Report REPORT_STEPS steps of `vectors` vector multiply-adds each. */
INLINE void report(Lookahead *ahead, int vectors)
{
    int64_t credit = ahead->credit + ahead->pace * vectors;
    uintptr_t next = ahead->next;
    for (; credit >= ONE_LINE; credit -= ONE_LINE) {
        __builtin_prefetch((const void *)next, 0, 2);
        next += CACHE_LINE;
        if (__builtin_expect(next >= ahead->run_end, 0)) {
            if (--ahead->runs_left == 0) {
                ahead->pace = credit = 0;
                break;
            }
            ahead->run_end += ahead->stride_bytes;
            next = (ahead->run_end - ahead->run_bytes) & -(uintptr_t)CACHE_LINE;
        }
    }
    ahead->next = next;
    ahead->credit = credit;
}

#endif
