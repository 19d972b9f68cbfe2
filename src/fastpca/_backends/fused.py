"""Triton kernels for PyTorch's CUDA tensors, which widen and center each entry as they read it.

The arithmetic is still float64. Without the float64 copy of each block that the array API needs, a
pass over float32 moves a third of the bytes or less. Import this only through `device.fused_on`.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from fastpca._core.types import Block

# Long sums are cut into runs of this many terms, which limits their rounding and occupies the GPU.
RUN = 2048


def product(
    left: Block,
    right: Block,
    *,
    by_rows: bool = False,
    exp: bool = False,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """``left @ right.T``, or with `by_rows` ``left.T @ right``. Then any exponential and offsets.

    `out` must be contiguous, and may be float32.
    """
    (height, length), (width, _) = (
        side.values.shape[::-1] if by_rows else side.values.shape for side in (left, right)
    )
    run = length if exp or offsets is not None else min(RUN, length)
    n_runs, sizes = triton.cdiv(length, run), _tile_sizes(height, width, length)
    sums = out if n_runs == 1 and out is not None else _empty(left, n_runs, height, width)
    grid = triton.cdiv(height, sizes["HEIGHT"]) * triton.cdiv(width, sizes["WIDTH"]), n_runs
    with torch.cuda.device_of(sums):
        sides = _operand(left), _operand(right)
        _product[grid](*sides, offsets, sums, height, width, run, by_rows, exp, **sizes)
    if sums is out:
        return out
    total = sums[0] if n_runs == 1 else sums.sum(0)
    return total if out is None else out.copy_(total)


def moments(block: Block) -> Any:
    """Two rows: the columns' weighted sums, and their sums of squares."""
    n, d = block.values.shape
    n_runs, width = triton.cdiv(n, RUN), _fitting(d, 64)
    sums = _empty(block, n_runs, 2, d)
    with torch.cuda.device_of(sums):
        grid = (triton.cdiv(d, width) * n_runs,)
        _moments[grid](_operand(block), sums, d, RUN, 2048 // width, width)
    return sums.sum(0)


def _tile_sizes(height: int, width: int, length: int) -> dict[str, int]:
    sizes = {"HEIGHT": _fitting(height, 128), "WIDTH": _fitting(width, 64)}
    n_warps = 8 if sizes["HEIGHT"] * sizes["WIDTH"] > 4096 else 4
    return sizes | {"DEPTH": _fitting(length, 32), "num_warps": n_warps}


def _fitting(length: int, most: int) -> int:
    """The side of a tile: a power of two, and no less than the matrix instructions take."""
    return min(max(triton.next_power_of_2(length), 16), most)


def _operand(block: Block) -> tuple[Any, ...]:
    values: Any = block.values
    return (*block, *values.shape, *values.stride())


def _empty(beside: Block, *shape: int) -> Any:
    return torch.empty(shape, dtype=torch.float64, device=beside.values.device)


@triton.jit
def _entries(operand, rows, columns):
    """A tile of a `Block`, with 0 past its edges. The two indices broadcast against each other."""
    n, d, row_stride, column_stride = operand[5], operand[6], operand[7], operand[8]
    inside = (rows < n) & (columns < d)
    places = operand[0] + rows * row_stride + columns * column_stride
    tile = tl.load(places, inside, 0).to(tl.float64)
    if operand[1] is not None:
        tile -= tl.load(operand[1] + columns, columns < d, 0)
    if operand[2] is not None:
        tile -= tl.load(operand[2] + columns, columns < d, 0)
    if operand[3] is not None:
        tile *= tl.load(operand[3] + columns, columns < d, 0)
    if operand[4] is not None:
        tile *= tl.load(operand[4] + rows, rows < n, 0)
    if operand[1] is not None:
        tile = tl.where(rows < n, tile, 0)
    return tile


@triton.jit
def _product(
    left,
    right,
    offsets,
    sums,
    height,
    width,
    run,
    BY_ROWS: tl.constexpr,
    EXP: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """One run of one tile of the result. Neighbors share a tile of `left`, so it stays in cache."""
    index, part = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    across = tl.cdiv(width, WIDTH)
    i = (index // across * HEIGHT + tl.arange(0, HEIGHT))[:, None]
    j = (index % across * WIDTH + tl.arange(0, WIDTH))[None, :]
    total = tl.zeros((HEIGHT, WIDTH), tl.float64)
    first = tl.multiple_of(part * run, DEPTH)
    for start in range(0, run, DEPTH):
        k = first + start + tl.arange(0, DEPTH)
        if BY_ROWS:
            a, b = _entries(left, k[None, :], i), _entries(right, k[:, None], j)
        else:
            a, b = _entries(left, i, k[None, :]), _entries(right, j, k[:, None])
        total = tl.dot(a, b, total, out_dtype=tl.float64)
    if EXP:
        total = tl.exp(total)
    if offsets is not None:
        total += tl.load(offsets + j, j < width, 0)
    tl.store(sums + (part * height + i) * width + j, total, (i < height) & (j < width))


@triton.jit
def _moments(operand, out, d, RUN: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    index, across = tl.program_id(0).to(tl.int64), tl.cdiv(d, WIDTH)
    part, columns = index // across, index % across * WIDTH + tl.arange(0, WIDTH)
    sums, squares = tl.zeros((HEIGHT, WIDTH), tl.float64), tl.zeros((HEIGHT, WIDTH), tl.float64)
    for start in range(0, RUN, HEIGHT):
        rows = (part * RUN + start + tl.arange(0, HEIGHT))[:, None]
        tile = _entries(operand, rows, columns[None, :])
        squares += tile * tile
        if (
            operand[4] is not None
        ):  # The tile has the weights' roots, and its sum needs the weights.
            tile *= tl.load(operand[4] + rows, rows < operand[5], 0)
        sums += tile
    tl.store(out + 2 * part * d + columns, tl.sum(sums, 0), columns < d)
    tl.store(out + (2 * part + 1) * d + columns, tl.sum(squares, 0), columns < d)
