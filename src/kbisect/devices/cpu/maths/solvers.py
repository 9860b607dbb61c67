"""cuSOLVER's sparse solvers and orderings, on SuperLU."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import eye, tril
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from kbisect.devices.cpu.maths.operands import Operands, Results
from kbisect.devices.messages import SparseOrdering, SparseSolve
from kbisect.support.errors import CannotJudge

_SYMMETRIC: dict[str, Any] = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0,
    "options": {"SymmetricMode": True},
}


def solve(request: SparseSolve, operands: Operands) -> Results:
    a, (tolerance, shift) = operands.sparse(), operands.take(2, "f8")
    is_cholesky, size = request.method == "cholesky", request.a.rows
    left = tril(a) + tril(a, -1).T if is_cholesky else a - shift * eye(size)
    with suppress(RuntimeError):  # it is exactly singular
        factors = splu(left.astype(a.dtype).tocsc(), **(_SYMMETRIC if is_cholesky else {}))
        pivots = factors.U.diagonal()
        # Unless a pivot was zero, no rows were swapped, and these are the squares of Cholesky's.
        is_definite = (factors.perm_r == factors.perm_c).all() and (pivots > tolerance**2).all()
        if is_definite if is_cholesky else (abs(pivots) > tolerance).all():
            return [factors.solve(operands.take(size))] if request.solves else []
    fault = "not positive definite" if is_cholesky else "singular"
    raise CannotJudge(f"{request.call} is not supported with a matrix that is {fault}")


def ordering(request: SparseOrdering, operands: Operands) -> Results:
    pattern = operands.sparse(has_values=False)
    symmetric = (pattern + pattern.T).tocsr()
    if request.narrows_band:
        return [reverse_cuthill_mckee(symmetric, symmetric_mode=True).astype("i4")]
    # SciPy gives the minimum-degree order only with factors, which a heavy diagonal makes possible.
    heavy = symmetric + eye(request.a.rows) * (symmetric.sum() + 1.0)
    return [np.argsort(splu(heavy.tocsc(), **_SYMMETRIC).perm_c).astype("i4")]


def permute(operands: Operands) -> Results:
    numbers = operands.sparse(has_values=False)
    entries = operands.take(len(operands.padded(numbers.data)), "i4")
    rows, columns = (operands.indices(count, count) for count in numbers.shape)
    result = numbers[rows][:, columns].sorted_indices()
    return [*operands.pattern_of(result.indptr, result.indices), operands.padded(entries[result.data - 1])]
