"""cuSPARSE's arithmetic, on SciPy. The operands arrive one after another in a request's payload."""

import io
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


class _Operands:
    def __init__(self, request: Mapping[str, Any], payload: bytes) -> None:
        self._request, self._bytes = request, io.BytesIO(payload)

    def take(self, count: int, kind: str = "") -> NDArray[Any]:
        dtype = np.dtype(kind or f"f{self._request['size']}")
        return np.frombuffer(self._bytes.read(count * dtype.itemsize), dtype)

    def sparse(self) -> "csr_array[Any, tuple[int, int]]":
        rows, columns, count, base = (self._request[key] for key in ("rows", "columns", "count", "base"))
        starts, indices = self.take(rows + 1, "i4") - base, self.take(count, "i4") - base
        matrix = csr_array((self.take(count), indices, starts), shape=(rows, columns), copy=True)
        matrix.check_format()
        return matrix

    def dense(self, rows: int, order: Literal["C", "F"]) -> NDArray[Any]:
        return self.take(rows * self._request["width"]).reshape((rows, self._request["width"]), order=order)


def transpose(request: Mapping[str, Any], payload: bytes) -> bytes:
    result = _Operands(request, payload).sparse().tocsc()
    indices = np.concatenate([result.indptr, result.indices]) + request["base"]
    return bytes(indices.astype("i4").tobytes() + result.data.tobytes())


def product(request: Mapping[str, Any], payload: bytes) -> bytes:
    operands = _Operands(request, payload)
    (alpha, beta), a = operands.take(2), operands.sparse()
    left = a.T if request["flip_a"] else a
    b = operands.dense(left.shape[1], "F" if request["b_by_column"] else "C")
    order: Literal["C", "F"] = "F" if request["c_by_column"] else "C"
    c = operands.dense(left.shape[0], order)
    return bytes((alpha * (left @ b) + (beta * c if beta else 0)).astype(c.dtype).tobytes(order))
