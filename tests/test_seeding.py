"""The faults that benchmarks/seeded_faults.py seeds, and how it counts them."""

from pathlib import Path

import pytest
from seeded_faults import Result, agree, mutants_in
from seeding import faults_in

KERNEL = """\
__global__ void k(int *a, int n) {
  __shared__ int s[32];
  int i = threadIdx.x, j = i + 1, v = a[i];
  %s
}
"""
TRITON = "@triton.jit\ndef k(p, i, j, n):\n    pass\n    %s\n"
CUDA_CASES = {
    "v++; __syncthreads();": [("barrier", "v++;")],
    "if (n) cg::sync(block);": [("barrier", "if (n) {}")],
    "if (j < n) { a[j]++; }": [("guard", "a[j]++;"), ("off-by-one", "if (j <= n) { a[j]++; }")],
    "if (i >= 1) { int v = 1; }": [("guard", "{ int v = 1; }")],
    "if (i >= n) return;": [("guard", ""), ("off-by-one", "if (i > n) return;")],
    "if (!a || (i > n)) return;": [("guard", "if (!a) return;")],
    "if (a && i >= 1 && v) v++;": [("guard", "if (a && v) v++;")],
    "v = n > j ? a[j] : 0;": [("guard", "v = a[j];"), ("off-by-one", "v = n >= j ? a[j] : 0;")],
    "if (i < n) v++; else v--;": [],
    "if (v < n || n < 4 || i < j || i == 0) *a = i < n ? 1 : 2;": [],
    "s[i] = 7; a[i] = 1; v = 0;": [("fill", "a[i] = 1; v = 0;")],
    "a[i] = 0;": [("fill", "")],
    "CHECK(cudaMemset(a, 0, n));": [("fill", "")],
    "atomicAdd(&s[0], v);": [("atomic", "s[0] += v;")],
    "atomicMax_block(a + 1, v);": [("atomic", "*(a + 1) = max(*(a + 1), v);")],
    "v = atomicAdd(a, 1);": [],
}
TRITON_CASES = {
    "tl.debug_barrier()": [("barrier", "")],
    "if n: tl.debug_barrier()": [("barrier", "if n: pass")],
    "x = tl.load(p, mask=i < n, other=0.0).to(t)": [("mask", "x = tl.load(p).to(t)")],
    "m = (i < n) & (j < n); tl.store(p, 1, mask=m)": [
        ("mask", "m = (i < n) & (j < n); tl.store(p, 1)"),
        ("mask", "m = j < n; tl.store(p, 1, mask=m)"),
        ("mask", "m = i < n; tl.store(p, 1, mask=m)"),
    ],
    "tl.atomic_add(p, i, j)": [("atomic", "tl.store(p, tl.load(p, mask=j) + (i), mask=j)")],
    "x = tl.atomic_add(p, tl.zeros([4], t))": [],
    "pass\ny = torch.zeros_like(x)": [("fill", "pass\ny = torch.empty_like(x)")],
}


@pytest.mark.parametrize(
    ("file", "frame", "code", "expected"),
    [("k.cu", KERNEL, *case) for case in CUDA_CASES.items()]
    + [("k.py", TRITON, *case) for case in TRITON_CASES.items()],
    ids=[*CUDA_CASES, *TRITON_CASES],
)
def test_each_fault_changes_one_thing(file, frame, code, expected):
    faults = faults_in(Path(file), (frame % code).encode())
    assert [(each.kind, each.data.decode().split()) for each in faults] == [
        (kind, (frame % text).split()) for kind, text in expected
    ]


def test_mutants_of_one_line_have_their_own_names(tmp_path):
    (tmp_path / "sums").mkdir()
    (tmp_path / "sums/seeds.toml").write_text('seed = ["k.cu"]\ntest = "t"\nother_sizes = [["1"]]\n')
    (tmp_path / "sums/k.cu").write_text(KERNEL % "__syncwarp(); __syncwarp();")
    assert [each.id for each in mutants_in(tmp_path)] == [
        "sums/original",
        "sums/barrier-4",
        "sums/barrier-4.2",
    ]


def test_outputs_agree_but_for_rounding():
    assert agree("sum 1000.001 of 3", "sum 1000 of 3")
    assert not agree("sum 1001.5", "sum 1000.5")
    assert not agree("count 1000001", "count 1000000")
    assert not agree("sum nan", "sum 1.0")


def test_a_mutant_that_was_not_judged_shows_but_one_that_does_not_build_does_not():
    assert Result("a", "guard").columns == ["seeded", "show", "not judged"]
    assert Result("a", "guard", "no build").columns == ["seeded", "no build"]
