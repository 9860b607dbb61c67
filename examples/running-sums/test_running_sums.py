import torch
from running_sums import running_sums


def test_matches_cumsum():
    values = torch.rand(4, 200, device="cuda")
    torch.testing.assert_close(running_sums(values), values.cumsum(1))
