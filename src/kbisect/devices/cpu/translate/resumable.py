"""Kernels that need no stack of their own: at a barrier a thread saves its live registers and returns.

The executor then sweeps a block's threads in a plain loop, which is far cheaper than switching fibers.
"""

from collections.abc import Iterable

from kbisect.code.ptx.flow import Flow
from kbisect.code.ptx.syntax import Body, Instruction, Literal, Register

_NEED_A_STACK = (
    "shfl",
    "vote",
    "match",
    "redux",
    "activemask",
    "ldmatrix",
    "mma",
    "wmma",
    "call",
    "cp",
    "mbarrier",
)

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
        self._slots: dict[str, int] = {}
        self._cases: list[str] = []

    @property
    def words(self) -> int:
        return len(self._slots) + 1

    def suspend(self, index: int, outcome: str, also: Iterable[Register] = ()) -> str:
        """Returns `outcome` from the middle of an instruction, and goes on from here at the next call."""
        slots = {
            name: self._slots.setdefault(name, self.words)
            for name in (*self._flow.live_around(index), *(each.name for each in also))
        }
        number = len(self._cases) + 1
        restore = " ".join(f"{name} = saved[{slot}];" for name, slot in slots.items())
        self._cases.append(f"case {number}: {restore} goto resume{number};")
        save = " ".join(f"saved[{slot}] = {name};" for name, slot in slots.items())
        return f"{save} saved[0] = {number}; return {outcome}; resume{number}:;"

    def dispatch(self) -> str:
        return f"switch (saved[0]) {{ {' '.join(self._cases)} }}" if self._cases else ""
