"""How a pass is cut into parts for threads, and each part into steps."""

import math
from typing import NamedTuple

from fastpca import _config, _threads
from fastpca._backends.interface import Backend

# Ctrl-C is heard between steps.
STEP_SECONDS = 0.02
# A block that has to be converted or copied should still be in cache when it is used.
COPIED_BYTES = 2**20
BAND_MULTIPLE = 16


class Schedule(NamedTuple):
    """Each part is summed apart from the others, so the order of sums never varies."""

    n_threads: int
    parts: list[list[slice]]
    bands: list[range | None]


class Load(NamedTuple):
    """What a pass costs. It steps along `length` lines of `across` entries each."""

    length: int
    across: int
    itemsize: int
    flops_per_entry: float
    copies: bool  # Whether blocks are converted or copied, rather than read in place.
    part_bytes: int = 0  # The size of each part's own sums.
    least_step: int = 24  # Lines that amortize the cost of a step.
    triangular: bool = False  # Whether the sums are a triangle that threads can share by bands.


def schedule(load: Load, backend: Backend) -> Schedule:
    length, line_bytes = load.length, load.across * load.itemsize
    line_flops = load.across * load.flops_per_entry * load.itemsize / 8
    line_seconds = _threads.seconds_for(line_flops, line_bytes * (1 + 2 * load.copies) + 8)
    threads = backend.n_threads(length * line_seconds)
    working_bytes = _config.current().working_bytes

    step = int(STEP_SECONDS / line_seconds)
    least_step = load.least_step
    if load.copies:
        step = min(step, COPIED_BYTES // max(line_bytes, 1))
        # Blocks in hand never add up to more than a sliver of the data.
        affordable = min(working_bytes / (4 * max(line_bytes, 1)), length / 16) / threads
        least_step = max(min(least_step, int(affordable)), 1)
    step = max(step, least_step)
    if threads == 1 and step >= length:
        return Schedule(1, [[slice(0, length)]], [None])

    # More parts than threads even out a slow core, where their sums are cheap to keep and merge.
    spare_bytes = min(working_bytes / 4, length * line_bytes / 24)
    room = int(spare_bytes / max(load.part_bytes, 1))
    if threads == 1:
        n_parts = 1
    elif room >= threads:
        n_parts = threads * max(1, min(8, room // (8 * threads), length // (least_step * threads)))
    else:
        n_parts = 1 if load.triangular else max(room, min(threads, 2))
    multiple = max(1, min(least_step, length // (16 * n_parts)))
    parts = [
        _threads.split(part, math.ceil((part.stop - part.start) / step), multiple)
        for part in _threads.split(slice(0, length), n_parts, multiple)
    ]
    if load.triangular and threads > 1:
        long_steps = math.ceil(step * line_seconds / (10 * STEP_SECONDS))
        n_bands = threads // n_parts if n_parts < threads else 1
        return Schedule(threads, parts, _bands(load.across, max(n_bands, long_steps)))
    return Schedule(threads, parts, [None])


def _bands(size: int, count: int) -> list[range | None]:
    """Ranges of a triangle's rows with equal areas, the widest first."""
    cuts = {round(size * math.sqrt(i / count) / BAND_MULTIPLE) * BAND_MULTIPLE for i in range(count)}
    starts = sorted(cut for cut in cuts if cut < size)
    return [range(*ends) for ends in zip(starts, [*starts[1:], size], strict=True)][::-1]
