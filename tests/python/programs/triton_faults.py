"""One fault in each test, for test_torch.py to have diagnosed."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, out, size, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < size) * factor, mask=at < size)


@triton.jit
def unmasked(x, out):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at))


@triton.jit
def add_into(x, out):
    at = tl.arange(0, 128)
    tl.atomic_add(out + at, tl.load(x + at))


@triton.jit(debug=True)
def positive(x):
    tl.device_assert(tl.load(x) > 0, "not positive")


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=[])
@triton.jit
def tuned(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at))


@triton.jit
def product(a, b, out, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@triton.jit
def sum_of_squares(x, out):
    values = tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64))
    tl.store(out + tl.program_id(0), tl.sum(values * values))


@triton.jit
def negate(x, out):
    at = tl.arange(0, 8)
    tl.store(out + at, -tl.load(x + at))


@triton.jit
def copy_rows(x, out):
    at = tl.program_id(0) * 100 + tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at, mask=tl.arange(0, 128) < 100, other=0))


def doubled(x, blocks=2, factor=2.0, out=None):
    out = torch.empty_like(x) if out is None else out
    scale[(blocks,)](x, out, x.numel(), factor, BLOCK=64)
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return doubled(x)

    @staticmethod
    def backward(_, gradient):
        return doubled(gradient.contiguous(), factor=3.0)


def test_sound():
    x = torch.rand(100, device="cuda")
    torch.testing.assert_close(doubled(x), 2 * x)


def test_more_shared_memory_than_the_default():
    a, b, out = torch.randint(4, (3, 128, 128), device="cuda").half()
    assert product[(1,)](a, b, out, 128, num_warps=8).metadata.shared > 48 * 1024
    torch.testing.assert_close(out, a @ b)


def test_more_threads_than_elements():
    x, out = torch.randn(32, 64, device="cuda"), torch.empty(32, device="cuda")
    sum_of_squares[(32,)](x, out)
    torch.testing.assert_close(out, x.square().sum(1))
    before = x.clone()
    negate[(1,)](x, x)
    assert torch.equal(x[0, :8], -before[0, :8])


def test_grid_too_small():
    x = torch.rand(100, device="cuda")
    torch.testing.assert_close(doubled(x, blocks=1), 2 * x)


def test_grid_too_small_for_nans():
    x = torch.rand(100, device="cuda")
    assert torch.allclose(doubled(x, blocks=1, out=torch.full_like(x, torch.nan)).cpu(), (2 * x).cpu())


def test_reference_out_of_range():
    x = torch.rand(100, device="cuda")
    torch.testing.assert_close(doubled(x), (x - 2).log())


def test_wrong_factor():
    x = torch.rand(100, device="cuda")
    assert torch.allclose(doubled(x, factor=3.0), 2 * x, atol=1e-3)


def test_overrun():
    x, out = torch.rand(100, device="cuda"), torch.empty(128, device="cuda")
    unmasked[(1,)](x, out)
    assert torch.equal(out[:100], x)


def test_overrun_into_the_next_row():
    x, out = torch.rand(300, device="cuda"), torch.empty(300, device="cuda")
    copy_rows[(3,)](x, out)
    assert torch.equal(out, x)


def test_sum_into_empty():
    x, out = torch.rand(128, device="cuda"), torch.empty(128, device="cuda")
    add_into[(1,)](x, out)
    torch.testing.assert_close(out, x)


def test_device_assert():
    positive[(1,)](torch.zeros(1, device="cuda"))
    torch.cuda.synchronize()


def test_missing_wait():
    x = torch.zeros(100, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x += 1
    assert doubled(x).sum() == 200


def test_gradient():
    torch.autograd.gradcheck(Double.apply, torch.rand(3, device="cuda", dtype=torch.double).requires_grad_())


def test_one_configuration_overruns():
    x = torch.rand(128, device="cuda")
    tuned[lambda meta: (triton.cdiv(128, meta["BLOCK"]),)](x, out := torch.empty_like(x))
    assert torch.equal(out, x)


def test_compiled():
    @torch.compile(fullgraph=True)
    def padded(x):
        out = x.new_empty(128)
        unmasked[(1,)](x.sin(), out)
        return out[:100].sum()

    x = torch.rand(100, device="cuda")
    torch.testing.assert_close(padded(x), x.sin().sum())
