"""Kernels that need no stack of their own: at a barrier a thread saves its live registers and returns.

The executor then sweeps a block's threads in a plain loop, which is far cheaper than switching fibers.
"""

from collections.abc import Callable, Iterable

from kbisect.code.ptx.flow import Flow
from kbisect.code.ptx.syntax import Body, Instruction, Literal, Register
from kbisect.code.ptx.uses import IN_CONCERT

_NEED_A_STACK = (*IN_CONCERT, "call", "cp")

SWEEP = """
u32 kb_sweep(kb_thread* t, u64 stride, u64* restrict saved, u32 count, u32* restrict outcomes) {
  for (u32 done = 0; done < count; t = (kb_thread*)((u8*)t + stride), saved += SAVED_WORDS)
    if ((outcomes[done++] = f0(t, saved)) == KB_OUT_OF_FUEL) return done;
  return count;
}
const u32 kb_saved_words = SAVED_WORDS;
"""


def is_whole_block_barrier(instruction: Instruction) -> bool:
    modifiers = set(instruction.modifiers) - {"cta"}
    is_aligned_sync = modifiers == ({"sync"} if instruction.opcode == "bar" else {"sync", "aligned"})
    return (
        instruction.opcode in ("bar", "barrier")
        and is_aligned_sync
        and instruction.operands == (Literal("0"),)
    )


def can_resume(body: Body) -> bool:
    waits_otherwise = (
        each.opcode in _NEED_A_STACK
        or (each.opcode in ("bar", "barrier") and not is_whole_block_barrier(each))
        for each in body.instructions
    )
    return all(each.space == "shared" for each in body.variables.values()) and not any(waits_otherwise)


class ResumePoints:
    """Word 0 of a thread's saved state says where it goes on: at the start, if it is 0."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._kept: list[list[str]] = []  # for each point, the names of its registers

    def suspend(self, index: int, outcome: str, also: Iterable[Register] = ()) -> str:
        """Returns `outcome` from the middle of an instruction, and goes on from here at the next call."""
        self._kept.append(sorted({*self._flow.live_around(index), *(each.name for each in also)}))
        number = len(self._kept)
        return f"SAVE{number} saved[0] = {number}; return {outcome}; resume{number}:;"

    def dispatch(self, companions: Callable[[str], list[str]]) -> str:
        """Also defines what each point saves: its registers, and the variables that go with each."""
        slots: dict[str, int] = {}
        lines, cases = [], []
        for number, registers in enumerate(self._kept, 1):
            names = [name for register in registers for name in (register, *companions(register))]
            places = {name: f"saved[{slots.setdefault(name, len(slots) + 1)}]" for name in names}
            lines.append(f"#define SAVE{number} " + " ".join(f"{places[name]} = {name};" for name in names))
            restore = " ".join(f"{name} = {places[name]};" for name in names)
            cases.append(f"case {number}: {restore} goto resume{number};")
        switch = f"switch (saved[0]) {{ {' '.join(cases)} }}" if cases else ""
        return "\n".join([f"#define SAVED_WORDS {len(slots) + 1}", *lines, switch])
