"""cuSPARSE's arithmetic, on SciPy. The operands arrive one after another in a request's payload."""

import io
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kbisect.devices.messages import SparseMatrix, SparseProduct, SparseTranspose


class _Operands:
    def __init__(self, a: SparseMatrix, payload: bytes) -> None:
        self._a, self._bytes = a, io.BytesIO(payload)

    def take(self, count: int, kind: str = "") -> NDArray[Any]:
        dtype = np.dtype(kind or f"f{self._a.element_size}")
        return np.frombuffer(self._bytes.read(count * dtype.itemsize), dtype)

    def sparse(self) -> "csr_array[Any, tuple[int, int]]":
        a = self._a
        starts, indices = self.take(a.rows + 1, "i4") - a.base, self.take(a.count, "i4") - a.base
        matrix = csr_array((self.take(a.count), indices, starts), shape=(a.rows, a.columns), copy=True)
        matrix.check_format()
        return matrix

    def dense(self, rows: int, columns: int, order: Literal["C", "F"]) -> NDArray[Any]:
        return self.take(rows * columns).reshape((rows, columns), order=order)


def transpose(request: SparseTranspose, payload: bytes) -> bytes:
    result = _Operands(request.a, payload).sparse().tocsc()
    indices = np.concatenate([result.indptr, result.indices]) + request.a.base
    return bytes(indices.astype("i4").tobytes() + result.data.tobytes())


def product(request: SparseProduct, payload: bytes) -> bytes:
    operands = _Operands(request.a, payload)
    (alpha, beta), a = operands.take(2), operands.sparse()
    left = a.T if request.flip_a else a
    b = operands.dense(left.shape[1], request.width, "F" if request.b_by_column else "C")
    order: Literal["C", "F"] = "F" if request.c_by_column else "C"
    c = operands.dense(left.shape[0], request.width, order)
    return bytes((alpha * (left @ b) + (beta * c if beta else 0)).astype(c.dtype).tobytes(order))
