"""The random numbers that PyTorch draws on a GPU, so that a seeded test gets the inputs that it has there.

Each thread of a grid has its own sequence of cuRAND's Philox4x32-10, and one draw serves several elements.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from _kbisect.pytorch.device import CPU

Words = list[torch.Tensor]  # four of 32 bits, each in an int64

_BLOCK = 256
_MOST_THREADS = 108 * 2048  # an A100's; a tensor that is no larger gets the same numbers on any larger card
_WORD = 0xFFFFFFFF
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WIDE_RANGE = 1 << 28  # of integers, from which each takes two words


def redraw(name: str, arguments: dict[str, Any], generator: torch.Generator) -> bool:
    """Fills `self` anew, if the operator is one of those known. The arguments have been checked."""
    tensor = arguments.get("self")
    if not isinstance(tensor, torch.Tensor) or tensor.is_complex() or not tensor.numel():
        return False
    is_double, low, high = tensor.dtype == torch.float64, arguments.get("from", 0), arguments.get("to")
    if name == "aten::uniform_":
        low, high = torch.tensor([low, 1 if high is None else high], dtype=tensor.dtype, device=CPU)
        values = _drawn(tensor, generator, lambda words: _uniform(words, is_double), is_double)
        values = (values * (high - low).item() + low.item()).to(tensor.dtype)
        values[values == high] = low
    elif name == "aten::normal_":
        values = _drawn(tensor, generator, lambda words: _normal(words, is_double), is_double)
        values = values * arguments.get("std", 1) + arguments.get("mean", 0)
    elif name in ("aten::random_.from", "aten::random_.to") and high is not None and high - low < _WIDE_RANGE:
        values = _drawn(tensor, generator, list, is_wide=False) % (high - low) + low
    else:
        return False
    in_memory_order = tensor.permute(sorted(range(tensor.dim()), key=lambda each: -tensor.stride(each)))
    in_memory_order.copy_(values.view(in_memory_order.shape))
    return True


def _drawn(
    tensor: torch.Tensor, generator: torch.Generator, shape: Callable[[Words], Words], is_wide: bool
) -> torch.Tensor:
    count, offset = tensor.numel(), generator.get_offset()
    threads = min(math.ceil(count / _BLOCK) * _BLOCK, _MOST_THREADS)
    draws = math.ceil(count / (threads * (2 if is_wide else 4)))
    generator.set_offset(offset + 4 * draws)
    sequences, seed = torch.arange(threads, device=CPU), generator.initial_seed()
    parts = (part for draw in range(draws) for part in shape(_philox(seed, sequences, offset // 4 + draw)))
    return torch.cat(list(parts))[:count]


def _philox(seed: int, sequences: torch.Tensor, position: int) -> Words:
    zero = torch.zeros_like(sequences)
    words = [zero + (position & _WORD), zero + (position >> 32), sequences, zero]
    key = [seed & _WORD, seed >> 32 & _WORD]
    for _ in range(_ROUNDS):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        mixed = [second >> 32 ^ words[1] ^ key[0], second, first >> 32 ^ words[3] ^ key[1], first]
        words = [each & _WORD for each in mixed]
        key = [(each + step) & _WORD for each, step in zip(key, _KEY_STEPS, strict=True)]
    return words


def _uniform(words: Words, is_double: bool) -> Words:
    """Above 0, and up to 1."""
    if is_double:
        return [(words[at] ^ words[at + 1] << 21).double() * 2.0**-53 + 2.0**-54 for at in (0, 2)]
    return [each.float() * 2.0**-32 + 2.0**-33 for each in words]


def _normal(words: Words, is_double: bool) -> Words:
    """By Box and Muller's method."""
    uniform, values = _uniform(words, is_double), []
    for size, turn in zip(uniform[::2], uniform[1::2], strict=True):
        radius, angle = (-2 * size.log()).sqrt(), turn * math.tau
        values += [angle.sin() * radius, angle.cos() * radius]
    return values
