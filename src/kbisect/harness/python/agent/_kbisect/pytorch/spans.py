"""The exact bytes of a tensor. More would be races in correct code, and would hide unwritten memory."""

from typing import NamedTuple

import torch


class Rows(NamedTuple):
    address: int
    width: int
    number: int
    pitch: int


def whole(tensor: torch.Tensor) -> list[Rows]:
    if not tensor.numel():
        return []
    size = width = tensor.element_size()
    steps = sorted(
        (stride * size, count) for count, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    outer: list[tuple[int, int]] = []
    for step, count in (each for each in steps if each[0] and each[1] > 1):
        if step <= width and not outer:
            width += step * (count - 1)
        elif outer and step == outer[-1][0] * outer[-1][1]:
            outer[-1] = outer[-1][0], outer[-1][1] * count
        else:
            outer.append((step, count))
    (pitch, number), *others = outer or [(width, 1)]
    starts = [tensor.data_ptr()]
    for step, count in others:
        starts = [start + step * index for index in range(count) for start in starts]
    return [Rows(start, width, number, pitch) for start in starts]


def extent(tensor: torch.Tensor) -> int:
    """In elements, from its first to its last."""
    last = sum((count - 1) * stride for count, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(last + 1) if tensor.numel() else 0


def offsets(tensor: torch.Tensor) -> torch.Tensor:
    """Of each element from the first, on the host."""
    return torch.arange(extent(tensor), device="cpu").as_strided(tensor.shape, tensor.stride())


def elements(tensor: torch.Tensor, chosen: torch.Tensor) -> list[Rows]:
    """Those at the `chosen` offsets."""
    if not (chosen := chosen.flatten().unique()).numel():
        return []
    gaps = (chosen.diff() > 1).nonzero().flatten()
    firsts, lasts = chosen[[0, *(gaps + 1).tolist()]].tolist(), chosen[[*gaps.tolist(), -1]].tolist()
    base, size = tensor.data_ptr(), tensor.element_size()
    return [
        Rows(base + first * size, (last + 1 - first) * size, 1, 0)
        for first, last in zip(firsts, lasts, strict=True)
    ]


def changed(tensor: torch.Tensor, before: torch.Tensor, after: torch.Tensor) -> list[Rows]:
    """Where two versions of it on the host differ in any bit."""
    old, new = (each.contiguous().unsqueeze(-1).view(torch.uint8) for each in (before, after))
    return elements(tensor, offsets(tensor)[(old != new).any(-1)])
