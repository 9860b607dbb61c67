"""Masks, fills and waits between streams, with the real Triton, PyTorch, CuPy and Numba."""

import pytest

TRITON = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def work(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        %s

    def result(x):
        %s
        return out
"""
LAUNCH = "work[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)"
CHECK = """
    import torch
    from library import result

    def test_it():
        x = -torch.arange(1.0, 101, device="cuda")
        assert result(x).max().item() == %d
"""
SUM = "tl.atomic_add(out, tl.sum(tl.load(x + at, mask=at < n, other=0.0)))"
CASES = {
    "empty": (
        TRITON % (SUM, f'out = torch.empty(1, device="cuda")\n        {LAUNCH}'),
        CHECK % -5050,
        ['out = torch.zeros(1, device="cuda")'],
    ),
    "other": (
        TRITON
        % (
            "tl.store(out + tl.program_id(0), tl.max(tl.load(x + at, mask=at < n)))",
            f"out = x.new_empty(2)\n        {LAUNCH}",
        ),
        CHECK % -1,
        ['tl.store(out + tl.program_id(0), tl.max(tl.load(x + at, mask=at < n, other=-float("inf"))))'],
    ),
    "PyTorch's streams": (
        TRITON
        % (
            SUM,
            f"side, out = torch.cuda.Stream(), x.new_zeros(1)\n        torch.cuda.synchronize()\n"
            f"        with torch.cuda.stream(side):\n            {LAUNCH}\n        out = out * 2",
        ),
        CHECK % -10100,
        ["torch.cuda.current_stream().wait_stream(side)"],
    ),
    "CuPy's streams": (
        """
    import cupy as cp

    def result():
        one, other = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
        with one:
            x = cp.full(64, 3.0)
        with other:
            return float((x + x).get()[0])
""",
        "from library import result\n\ndef test_it():\n    assert result() == 6\n",
        ["other.wait_event(one.record())"],
    ),
    "Numba's guard": (
        """
    import numpy as np
    from numba import cuda

    @cuda.jit
    def work(x):
        i = cuda.grid(1)
        x[i] += 1

    def result():
        x = cuda.to_device(np.zeros(100))
        work[2, 64](x)
        return x.copy_to_host().sum()
""",
        "from library import result\n\ndef test_it():\n    assert result() == 100\n",
        ["if i >= x.shape[0]:", "return"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_fault_is_mended_outside_the_test(project, name):
    library, test, wanted = CASES[name]
    report = project.write({"library.py": library, "test_it.py": test}).run("test_it.py")
    assert report["fix"], (report["summary"], report["trials"])
    assert project.added_lines(report) == wanted
