"""Inputs and references that no expression can give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def in_order(keys: Array) -> Array:
    return np.sort(keys)


def spectrum(signal: Array) -> Array:
    return np.fft.fft(signal.astype(np.float64).view(np.complex128)[..., 0])


def sparse_matrix(rows: int, density: float) -> dict[str, Array]:
    """A random square matrix in compressed sparse rows. The first entry is always there, so that none is empty."""
    rng = np.random.default_rng()
    is_set = rng.random((rows, rows)) < density
    is_set[0, 0] = True
    columns = np.nonzero(is_set)[1]
    starts = np.concatenate([[0], np.cumsum(is_set.sum(axis=1))])
    return {"starts": starts, "columns": columns, "values": rng.uniform(-1, 1, len(columns))}


def sparse_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    row_of_entry = np.repeat(np.arange(len(x)), np.diff(starts))
    return np.bincount(row_of_entry, values.astype(np.float64) * x[columns], minlength=len(x))
