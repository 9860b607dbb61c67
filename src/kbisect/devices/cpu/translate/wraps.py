"""Checks on the 32-bit arithmetic behind addresses. See native/checks/wraps.cc."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kbisect.code.ptx.syntax import Address, Instruction, Literal, Register, registers_in
from kbisect.code.ptx.uses import inputs_of, results_of
from kbisect.devices.cpu.translate.op import U32, Op

_ARITHMETIC = ("add", "sub", "mul", "mad", "shl")
_CARRIERS = (*_ARITHMETIC, "mov", "cvt", "cvta", "selp", "or")
_ACCESSES = {"ld": "KB_READ", "st": "KB_WRITE", "atom": "KB_WRITE", "red": "KB_WRITE", "cp": "KB_READ"}


def wrap_checks(ops: Sequence[Op]) -> dict[int, str]:
    """What goes before each instruction, by its index."""
    makers: dict[Register, list[Op]] = defaultdict(list)
    for op in ops:
        for register in results_of(op.instruction) if op.opcode in _CARRIERS else ():
            makers[register].append(op)
    slices = {op: dict(_behind(address, makers)) for op in ops if (address := _global_address(op))}
    signs: dict[Op, bool] = {}
    for op, is_signed in (each for found in slices.values() for each in found.items()):
        signs[op] = signs.get(op, False) or is_signed
    checks = {op.index: _check(op, signs[op]) for op in ops if op in signs}
    for access, found in slices.items():
        if sites := [op.site for op in found]:
            what = f"KB_ACCESS({access.site}, 0, {_ACCESSES[access.opcode]})"
            checks[access.index] = f"kb_uses_index(t, {what}, {min(sites)}, {max(sites)});"
    return checks


def _global_address(op: Op) -> list[Register]:
    addresses = (each for each in op.operands if isinstance(each, Address) and op.opcode in _ACCESSES)
    return [register for each in addresses for register in registers_in(each) if register.type.bits == 64]


def _behind(address: list[Register], makers: dict[Register, list[Op]]) -> Iterator[tuple[Op, bool]]:
    """PTX multiplies signed and unsigned numbers alike. Only their widening tells which an index is."""
    pending = [(each, False) for each in address]
    for register, is_signed in pending:  # which grows
        for op in makers.get(register, ()):
            if not op.types or any(each.is_float for each in op.types) or "hi" in op.instruction.modifiers:
                continue
            if register.type.bits == 64:
                is_signed = op.type.kind == "s"
            elif _is_checked(op.instruction):
                yield op, is_signed
            sources = ((each, is_signed) for each in inputs_of(op.instruction) if each.type.bits >= 32)
            pending += [each for each in dict.fromkeys(sources) if each not in pending]


def _is_checked(instruction: Instruction) -> bool:
    return instruction.opcode in _ARITHMETIC and set(instruction.modifiers) <= {"lo", "s32", "u32", "b32"}


def _check(op: Op, is_signed: bool) -> str:
    a, b, *c = (
        f"kb_index({op.read(each, U32)}, {is_signed or isinstance(each, Literal):d})"
        for each in op.operands[1:]
    )
    terms = {
        "add": (a, "1", b),
        "sub": (a, "1", f"-{b}"),
        "shl": (a, f"1ll << ({b} & 31)", "0"),
    }.get(op.opcode, (a, b, c[0] if c else "0"))
    return f"kb_check_index(t, {op.site}, {', '.join(terms)}, {is_signed:d});"
