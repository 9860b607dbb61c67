"""The arithmetic that the stand-ins for NVIDIA's maths libraries leave to SciPy."""

from kbisect.devices import messages
from kbisect.devices.cpu.maths import fourier, solvers, sparse
from kbisect.devices.cpu.maths.operands import BadIndex, Operands, Results


def compute(request: messages.AnyComputation, payload: bytes) -> messages.Computed:
    try:
        results = _results(request, payload)
    except BadIndex:
        return messages.Computed(b"", has_bad_index=True)
    return messages.Computed(b"".join(each.tobytes() for each in results))


def _results(request: messages.AnyComputation, payload: bytes) -> Results:
    if isinstance(request, messages.FourierTransform):
        return fourier.transform(request, payload)
    operands = Operands(request.a, payload)
    match request:
        case messages.SparseTranspose():
            return sparse.transpose(operands)
        case messages.SparseProduct():
            return sparse.product(request, operands)
        case messages.TriangularSolve():
            return sparse.triangular_solve(request, operands)
        case messages.IncompleteLu():
            return sparse.incomplete_lu(request, operands)
        case messages.SparseSolve():
            return solvers.solve(request, operands)
        case messages.SparseOrdering():
            return solvers.ordering(request, operands)
        case messages.SparsePermutation():
            return solvers.permute(operands)
