"""The operands of a sparse routine, which arrive one after another in a request's payload."""

import io
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from kbisect.devices.messages import SparseMatrix

Results: TypeAlias = list[NDArray[Any]]
Csr: TypeAlias = "csr_array[Any, tuple[int, int]]"


class BadIndex(Exception):
    """It leads outside an operand."""


class Operands:
    def __init__(self, a: SparseMatrix, payload: bytes) -> None:
        self._a, self._bytes = a, io.BytesIO(payload)

    def take(self, count: int, kind: str = "") -> NDArray[Any]:
        dtype = np.dtype(kind or f"f{self._a.element_size}")
        return np.frombuffer(self._bytes.read(count * dtype.itemsize), dtype)

    def dense(self, rows: int, columns: int, order: Literal["C", "F"]) -> NDArray[Any]:
        return self.take(rows * columns).reshape((rows, columns), order=order)

    def indices(self, count: int, end: int, base: int = 0) -> NDArray[Any]:
        indices: NDArray[Any] = self.take(count, f"i{self._a.index_size}") - base
        if count and not 0 <= indices.min() <= indices.max() < end:
            raise BadIndex
        return indices

    def sparse(self, has_values: bool = True) -> Csr:
        """A pattern alone gets the numbers of its entries as values, from 1 on."""
        a = self._a
        lines, length = (a.columns, a.rows) if a.format == "csc" else (a.rows, a.columns)
        count, end = (a.count, lines) if a.format == "coo" else (lines + 1, a.count + 1)
        starts, indices = self.indices(count, end, a.base), self.indices(a.count, length, a.base)
        values = self.take(a.count).copy() if has_values else np.arange(1, a.count + 1)
        if a.format == "coo":
            return csr_array((values, (starts, indices)), shape=(a.rows, a.columns))
        if starts[0] or (np.diff(starts) < 0).any():
            raise BadIndex
        kind = csc_array if a.format == "csc" else csr_array
        return kind((values, indices, starts), shape=(a.rows, a.columns)).tocsr()

    def pattern_of(self, starts: NDArray[Any], indices: NDArray[Any]) -> Results:
        return [(each + self._a.base).astype("i4") for each in (starts, self.padded(indices))]

    def padded(self, entries: NDArray[Any]) -> NDArray[Any]:
        """The starts may end before the count of entries that a program gives."""
        return np.pad(entries, (0, self._a.count - len(entries)))
