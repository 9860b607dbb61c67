"""cuSPARSE's routines."""

from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.sparse import eye, tril, triu
from scipy.sparse.linalg import spsolve_triangular

from kbisect.devices.cpu.maths.operands import Csr, Operands, Results
from kbisect.devices.messages import IncompleteLu, SparseProduct, TriangularSolve
from kbisect.support.errors import CannotJudge


def transpose(operands: Operands) -> Results:
    result = operands.sparse().tocsc()
    return [*operands.pattern_of(result.indptr, result.indices), operands.padded(result.data)]


def product(request: SparseProduct, operands: Operands) -> Results:
    (alpha, beta), a = operands.take(2), operands.sparse()
    left = a.T if request.flip_a else a
    b = operands.dense(left.shape[1], request.width, "F" if request.b_by_column else "C")
    order: Literal["C", "F"] = "F" if request.c_by_column else "C"
    result = alpha * (left @ b)
    if beta:
        result += beta * operands.dense(left.shape[0], request.width, order)
    return [result.astype(b.dtype, copy=False).ravel(order)]


def triangular_solve(request: TriangularSolve, operands: Operands) -> Results:
    (alpha,), a = operands.take(1), operands.sparse()
    x, beside = operands.take(request.a.rows), int(request.has_unit_diagonal)
    part = tril(a, -beside) if request.is_lower else triu(a, beside)
    triangle = part + eye(len(x), dtype=x.dtype) if request.has_unit_diagonal else part
    if not triangle.diagonal().all():
        raise CannotJudge("cusparseSpSV_solve is not supported with a zero on the diagonal")
    left = (triangle.T if request.flip_a else triangle).tocsr()
    return [spsolve_triangular(left, alpha * x, lower=request.is_lower != request.flip_a).astype(x.dtype)]


def incomplete_lu(request: IncompleteLu, operands: Operands) -> Results:
    """The factors, if they are asked for, and the first row whose pivot is missing or zero."""
    a = operands.sparse(has_values=request.factors)
    if request.factors:
        _eliminate(a)
    zeros = np.flatnonzero(a.diagonal() == 0)
    position = np.array(zeros[0] + request.a.base if len(zeros) else -1, "i4")
    return [operands.padded(a.data), position] if request.factors else [position]


@np.errstate(all="ignore")
def _eliminate(a: Csr) -> None:
    """ILU(0), in place. SciPy's own incomplete factors have another pattern."""
    starts, columns, values = a.indptr.tolist(), a.indices.tolist(), a.data
    rows = [{columns[at]: at for at in range(start, end)} for start, end in pairwise(starts)]
    for number, row in enumerate(rows):
        for earlier in sorted(column for column in row if column < number):
            above = rows[earlier]
            values[row[earlier]] /= values[above[earlier]] if earlier in above else 0
            for column in above.keys() & row.keys():
                if column > earlier:
                    values[row[column]] -= values[row[earlier]] * values[above[column]]
