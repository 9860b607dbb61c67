import importlib

import torch

importlib.import_module("smoothing")


def test_smooth():
    x = torch.randn(4, 128, device="cuda")
    expected = (x.roll(1, dims=1) + x + x.roll(-1, dims=1)) / 3
    torch.testing.assert_close(torch.ops.smoothing.smooth(x), expected)
