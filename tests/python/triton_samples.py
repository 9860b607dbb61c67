"""Triton kernels with races, each with a test of its own, and the lines that mend it."""

from typing import NamedTuple

WAIT = "tl.debug_barrier()"
HEAD = "import torch\nimport triton\nimport triton.language as tl\n\n"


class Sample(NamedTuple):
    kernel: str
    test: str
    added: list[str] | None  # nothing where no rule may mend it

    @property
    def files(self):
        test = f"import torch\n\nfrom kernels import work\n\n\ndef test_work():{self.test}"
        return {"kernels.py": HEAD + self.kernel, "test_work.py": test}


SAMPLES = {
    "split-K product": Sample(
        """
@triton.autotune([triton.Config({"K": 16}, num_warps=2), triton.Config({"K": 32})], [], reset_to_zero=["c"])
@triton.heuristics({"HALF": lambda given: given["k"] // 2})
@triton.jit
def work(a, b, c, k, K: tl.constexpr, HALF: tl.constexpr):
    side = tl.arange(0, 32)
    out = c + side[:, None] * 32 + side[None, :]
    acc = tl.load(out)
    for start in range(tl.program_id(0) * HALF, (tl.program_id(0) + 1) * HALF, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + side[:, None] * k + inner[None, :])
        acc += tl.dot(left, tl.load(b + inner[:, None] * 32 + side[None, :]))
    tl.store(out, acc)
""",
        """
    a, b = torch.randn(32, 128, device="cuda").half(), torch.randn(128, 32, device="cuda").half()
    c = torch.ones(32, 32, device="cuda")
    work[(2,)](a, b, c.zero_(), 128)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-3, atol=1e-3)
""",
        ["acc = tl.zeros(out.shape, out.dtype.element_ty)", "tl.atomic_add(out, acc)"],
    ),
    "scalar that every thread needs": Sample(
        """
@triton.jit
def work(lengths, rows, BLOCK: tl.constexpr):
    length = tl.load(lengths)
    tl.store(lengths, length + 1)
    tl.store(rows + length * BLOCK + tl.arange(0, BLOCK), 1.0)
""",
        """
    lengths, rows = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(2, 128, device="cuda")
    work[(1,)](lengths, rows, BLOCK=128)
    assert rows.sum(1).tolist() == [128, 0]
""",
        ["length = tl.atomic_add(lengths, 1)"],
    ),
    "histogram": Sample(
        """
@triton.jit
def work(values, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    bins = counts + tl.load(values + at, mask=inside)
    seen = tl.load(bins, mask=inside, other=0)
    tl.store(bins, seen + 1, mask=inside)
""",
        """
    values = torch.randint(10, (300,), device="cuda")
    counts = torch.zeros(10, dtype=torch.int32, device="cuda")
    work[(3,)](values, counts, 300, BLOCK=128)
    assert counts.tolist() == values.cpu().bincount().tolist()
""",
        ["tl.atomic_add(bins, 1, mask=inside)"],
    ),
    "running maximum": Sample(
        """
@triton.jit
def work(values, top, tiles, BLOCK: tl.constexpr):
    best = tl.load(top)
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        best = tl.maximum(best, tl.max(tl.load(values + tile * BLOCK + tl.arange(0, BLOCK))))
    tl.store(top, best)
""",
        """
    values, top = torch.randn(1024, device="cuda"), torch.full((), -torch.inf, device="cuda")
    work[(3,)](values, top, 8, BLOCK=128)
    assert top == values.max()
""",
        ["best = tl.atomic_add(top, 0)", "tl.atomic_max(top, best)"],
    ),
    "shift in place": Sample(
        """
@triton.jit
def work(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at + 1, mask=at + 1 < n, other=0), mask=at < n)
""",
        """
    x = torch.arange(250, device="cuda", dtype=torch.bfloat16)
    work[(1,)](x, 250, BLOCK=256)
    assert x.tolist() == [*range(1, 250), 0]
""",
        [
            "updated = tl.load(x + at + 1, mask=at + 1 < n, other=0)",
            WAIT,
            "tl.store(x + at, updated, mask=at < n)",
        ],
    ),
    "helper in a persistent loop": Sample(
        """
@triton.jit
def flipped(scratch, values, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(scratch + at, values)
    return tl.load(scratch + BLOCK - 1 - at)


@triton.jit
def work(x, scratch, rows, BLOCK: tl.constexpr):
    own = scratch + tl.program_id(0) * BLOCK
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        line = x + row * BLOCK + tl.arange(0, BLOCK)
        tl.store(line, flipped(own, tl.load(line), BLOCK))
""",
        """
    x = torch.randn(6, 128, device="cuda")
    want = x.flip(1)
    work[(2,)](x, torch.zeros(2, 128, device="cuda"), 6, BLOCK=128)
    torch.testing.assert_close(x, want)
""",
        [WAIT, WAIT],
    ),
    "store and load in two helpers": Sample(
        """
@triton.jit
def put(to, values):
    tl.store(to, values)


@triton.jit
def get(where):
    return tl.load(where)


@triton.jit
def work(x, y):
    at = tl.arange(0, 128)
    put(x + at, at)
    put(y + at, get(x + 127 - at))
""",
        """
    x, y = (torch.zeros(128, dtype=torch.int32, device="cuda") for _ in "xy")
    work[(1,)](x, y)
    assert y.tolist() == list(range(128))[::-1]
""",
        [WAIT],
    ),
    "race of one configuration among many": Sample(
        """
@triton.autotune([triton.Config({"WAY": way}) for way in range(12)], [], reset_to_zero=["x"])
@triton.jit
def work(x, y, WAY: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(x + at, at)
    turned = tl.load(x + 127 - at)
    if WAY == 9:
        tl.store(x + at, 0)
    tl.store(y + at, turned)
""",
        """
    x, y = (torch.zeros(128, dtype=torch.int32, device="cuda") for _ in "xy")
    work[(1,)](x, y)
    assert y.tolist() == list(range(128))[::-1]
""",
        [WAIT, WAIT],
    ),
    "partial sums that overwrite one another": Sample(
        """
@triton.jit
def work(values, total):
    tl.store(total, tl.sum(tl.load(values + tl.program_id(0) * 128 + tl.arange(0, 128))))
""",
        """
    values, total = torch.rand(512, device="cuda"), torch.zeros((), device="cuda")
    work[(4,)](values, total)
    torch.testing.assert_close(total, values.sum())
""",
        None,
    ),
}
