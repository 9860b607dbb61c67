"""The C of one step: a loop over the lanes, which gcc turns into vector instructions.

A routine names no register and no constant, so it is compiled once and serves every kernel.
"""

import re
from collections.abc import Sequence

from kbisect.devices.cpu.lanes.ir import Input, Value

_TAKES_LONG = re.compile(
    r"kb_(to_b?f16|narrow|round_toward|nth_set_bit)|\b(sin|cos|log2|exp2|tanh)\(|[/%] \(\("
)


def routine(results: Sequence[Value], inputs: Sequence[Input], *parts: str) -> str:
    """The parts run in turn: the first once, the second for each lane, and so on.

    In a lane, the inputs are a0, a1 and so on, and the results d0 and d1. All lanes of a0 are a0s.
    """
    names = [f"d{index}" for index in range(len(results))] + [f"a{index}" for index in range(len(inputs))]
    types = {name: f"u{each.bits}" for name, each in zip(names, (*results, *inputs), strict=True)}
    lines = ["(const kb_warp* warp, const u32* at, u32 active) { KB_WARP_BEGINS"]
    lines += [f"{types[name]}* {name}s = KB_OPERAND({index});" for index, name in enumerate(names)]
    lines += [_for_each_lane(part, types) if index % 2 else part for index, part in enumerate(parts)]
    return "\n".join([*lines, "return stops & active; }"])


def _for_each_lane(statement: str, types: dict[str, str]) -> str:
    used = [name for name in types if re.search(rf"\b{name}\b", statement)]
    before = " ".join(f"{types[name]} {name}{f' = {name}s[lane]' * (name[0] == 'a')};" for name in used)
    after = " ".join(f"{name}s[lane] = {name};" for name in used if name[0] == "d")
    loop = "KB_EACH_LANE(lane, active)" if _TAKES_LONG.search(statement) else "KB_EVERY_LANE(lane)"
    return f"{loop} {{ KB_LANE_BEGINS {before} {{ {statement} }} {after} KB_LANE_ENDS }}"


def update_routine(bits: int, statement: str) -> str:
    """The statement makes `new` of `old` and `b`."""
    return (
        f"(void* place, u64 value) {{ const u32 watching = 1; u32 stop = 0; u{bits} bits; "
        f"memcpy(&bits, place, sizeof bits); {statement} memcpy(place, &new, sizeof new); return stop; }}"
    )
