"""PyTorch's own operators, on the CPU device. test_torch.py runs this there, and expects no hazard."""

import pytest
import torch
from torch.nn import functional


def both(function, *shapes, dtype=torch.float32):
    """Results and gradients on the device, and on the CPU."""
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    for device in ("cuda", "cpu"):
        leaves = [each.to(device).requires_grad_() for each in map(torch.clone, inputs)]
        result = function(*leaves)
        assert result.device.type == device
        yield [each.cpu() for each in (result, *torch.autograd.grad(result.sum(), leaves))]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: (a @ b.t() + 2).softmax(-1).square(), [(4, 5), (3, 5)]),
        (lambda a: a[1::2, ::3].contiguous().cumsum(0), [(6, 9)]),
        (lambda a: a[a > 0], [(5, 5)]),
        (lambda a: torch.cat([a, a.flip(0)]).topk(2).values, [(3, 4)]),
        (lambda a, w: torch.rms_norm(a, (8,), w).square(), [(3, 8), (8,)]),
        (lambda a, w: torch.layer_norm(a, (8,), w).square(), [(3, 8), (8,)]),
        (lambda a, w: functional.conv2d(a, w, groups=2), [(1, 2, 5, 5), (2, 1, 3, 3)]),
        (lambda q, k: functional.scaled_dot_product_attention(q, k, k, is_causal=True), [(1, 2, 4, 8)] * 2),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_results_and_gradients(function, shapes, dtype):
    limits = {"rtol": 2e-2, "atol": 2e-2} if dtype == torch.float16 else {}
    torch.testing.assert_close(*both(function, *shapes, dtype=dtype), **limits)


def test_writes_reach_views_and_nothing_else():
    whole = torch.zeros(4, 6, device="cuda")
    whole[1:3, ::2] += 1
    whole[torch.tensor([0]), torch.tensor([5])] = 7.0
    torch.add(whole[1], 1, out=whole[3])
    assert whole.tolist() == [[0, 0, 0, 0, 0, 7], [1, 0, 1, 0, 1, 0], [1, 0, 1, 0, 1, 0], [2, 1, 2, 1, 2, 1]]


def test_running_statistics_are_kept():
    norm = torch.nn.BatchNorm1d(2, momentum=1, device="cuda", dtype=torch.half)
    norm(torch.tensor([[1.0, 2], [3, 6]], device="cuda").half())
    assert norm.running_mean.tolist() == [2, 4]


def test_cuda_has_a_generator_of_its_own():
    torch.manual_seed(3)
    first, second, on_host = torch.rand(4, device="cuda"), torch.rand(4, device="cuda"), torch.rand(4)
    torch.manual_seed(3)
    assert torch.equal(torch.rand(4), on_host)
    assert torch.equal(torch.rand(4, device="cuda"), first)
    assert not torch.equal(first, second)


def test_random_numbers_are_those_of_a_gpu():
    """As Triton's first tutorial prints them, and as people have posted them."""
    torch.manual_seed(0)
    total = torch.rand(98432, device="cuda") + torch.rand(98432, device="cuda")
    printed = [1.3713, 1.3076, 0.4940, 0.6724, 1.2141, 0.9733]
    assert total[:3].tolist() + total[-3:].tolist() == pytest.approx(printed, abs=1e-4)
    torch.manual_seed(0)
    printed = [-0.9247, -0.4253, -2.6438, 0.1452]
    assert torch.randn(4, device="cuda").tolist() == pytest.approx(printed, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_random_numbers_have_their_distribution(dtype):
    x = torch.empty(900, 1000, dtype=dtype, device="cuda").T
    assert [each.item() for each in torch.std_mean(x.normal_(3, 2).float())] == pytest.approx(
        [2, 3], abs=0.02
    )
    assert x.uniform_(-1, 3).min() >= -1 and x.max() < 3
    assert x.float().mean().item() == pytest.approx(1, abs=0.02)
    assert torch.randint(-2, 3, (100,), device="cuda").unique().tolist() == [-2, -1, 0, 1, 2]


def test_what_a_gpu_refuses_is_refused():
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.half()


def test_modes_see_only_the_test():
    with torch.device("cuda"), torch.autocast("cuda"):
        product = torch.ones(2, 2) @ torch.ones(2, 2)
    assert (product.dtype, product.is_cuda, product.sum().item()) == (torch.half, True, 8)


def test_streams_that_share_no_byte_need_no_order():
    whole, side = torch.zeros(8, 8, device="cuda"), torch.cuda.Stream()
    rows = torch.tensor([0, 2], device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        whole[1::2].fill_(1)
    assert whole[rows].sum() == whole[::2].sum() == 0
    side.synchronize()
    assert whole.sum() == 32
