"""The running sums of each row, by doubling: after k steps, an element holds the sum of the last 2**k."""

import torch
import triton
import triton.language as tl


@triton.jit
def running_sums_kernel(sums, width, steps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = sums + tl.program_id(0) * width + at
    total = tl.load(row, mask=at < width)
    for step in range(steps):
        gap = 1 << step
        total += tl.load(row - gap, mask=(at >= gap) & (at < width), other=0.0)
        tl.store(row, total, mask=at < width)


def running_sums(values: torch.Tensor) -> torch.Tensor:
    sums = values.clone()
    rows, width = sums.shape
    block = triton.next_power_of_2(width)
    running_sums_kernel[(rows,)](sums, width, block.bit_length() - 1, BLOCK=block)
    return sums
