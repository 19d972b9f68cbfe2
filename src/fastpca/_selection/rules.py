"""The rules by the names that `n_components` takes."""

import numpy as np

from fastpca._results import Choice
from fastpca._selection import curves, resampling
from fastpca._solvers.randomized import generator
from fastpca._sources.source import TableSource
from fastpca._types import Array

Seed = int | np.random.RandomState | None


def seeded(random_state: Seed) -> np.random.Generator:
    """None is a fixed seed, so that a choice is the same each time."""
    return generator(0 if random_state is None else random_state)


def choose(rule: str, source: TableSource, values: Array, random_state: Seed) -> Choice:
    if rule == "parallel":
        return resampling.parallel(source, values, seeded(random_state))
    if rule == "cv":
        return resampling.cross_validation(source, values, seeded(random_state))
    if rule == "gavish-donoho":
        return curves.gavish_donoho(source, values)
    return {"elbow": curves.elbow, "mle": curves.mle, "bic": curves.bic}[rule](source, values)
