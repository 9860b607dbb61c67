"""Where the value that an instruction makes goes, within its function."""

from collections import defaultdict
from collections.abc import Iterator

from kbisect.code.ptx.syntax import Address, Group, Instruction, Name, Register, registers_in

JUMPS = ("bra", "brx")
ENDS = (*JUMPS, "ret", "exit", "trap")
_WITHOUT_RESULT = (*ENDS, "st", "red", "cp", "call", "nanosleep", "prefetch", "setmaxnreg")
_BARRIERS = ("bar", "barrier")
IN_CONCERT = (
    "shfl",
    "vote",
    "match",
    "redux",
    "activemask",
    "ldmatrix",
    "mma",
    "wmma",
    "mbarrier",
    "elect",
    "stmatrix",
    "movmatrix",
    "wgmma",
    "tensormap",
)
_COMPARISONS = ("setp", "set", "testp")
_USES_MEMORY = ("ld", "ldu", "st", "atom", "red", "cp", "tex", "tld4", "suld", "sust")
_IMPURE = frozenset((*_WITHOUT_RESULT, *_BARRIERS, *IN_CONCERT, *_USES_MEMORY, "membar", "fence", "brkpt"))


def is_pure(instruction: Instruction) -> bool:
    """Does it only set its own thread's registers, from those and from constants?"""
    return instruction.opcode not in _IMPURE


def results_of(instruction: Instruction) -> list[Register]:
    if instruction.opcode in _WITHOUT_RESULT or not instruction.operands:
        return []
    if instruction.opcode in _BARRIERS and "red" not in instruction.modifiers:
        return []
    first = instruction.operands[0]
    return registers_in(first) if isinstance(first, Register | Group) else []


def inputs_of(instruction: Instruction) -> list[Register]:
    adds_to_its_result = instruction.opcode == "wgmma"
    operands = instruction.operands[bool(results_of(instruction)) and not adds_to_its_result :]
    return [register for operand in (*operands, instruction.guard) for register in registers_in(operand)]


class Uses:
    def __init__(self, code: list[Instruction]) -> None:
        self._readers: dict[Register, list[Instruction]] = defaultdict(list)
        for instruction in code:
            for register in inputs_of(instruction):
                self._readers[register].append(instruction)

    def readers_of(self, register: Register) -> list[Instruction]:
        return self._readers.get(register, [])

    def is_used(self, instruction: Instruction) -> bool:
        return any(register in self._readers for register in results_of(instruction))

    def decides(self, instruction: Instruction) -> bool:
        return any(map(_is_decision, self._ends_of(instruction)))

    def only_decides(self, instruction: Instruction) -> bool:
        """Is its value only compared, and never stored or made into an address?"""
        return all(map(_is_decision, self._ends_of(instruction)))

    def _ends_of(self, instruction: Instruction) -> Iterator[Instruction]:
        seen, frontier = set(), [instruction]
        while frontier:
            for register in results_of(frontier.pop()):
                for reader in self.readers_of(register):
                    if reader.opcode in (*_COMPARISONS, *_USES_MEMORY):
                        yield reader
                    elif reader not in seen:
                        seen.add(reader)
                        frontier.append(reader)


def _is_decision(end: Instruction) -> bool:
    """A store to one shared scalar is how a thread tells its block what to decide."""
    match end.opcode, end.operands:
        case "st", (Address(Name()), _):
            return "shared" in end.modifiers
    return end.opcode in _COMPARISONS
