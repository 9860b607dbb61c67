"""The shadows of a pure instruction's results, from those of its inputs. See native/kernel/shadows.h.

Junk in any input spoils the whole result, unless a rule here knows better.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import reduce

from kbisect.code.ptx.syntax import Group, Instruction, Literal, Name, Operand, Register, Type, registers_in
from kbisect.code.ptx.uses import inputs_of, results_of
from kbisect.devices.cpu.translate.op import PRED, U32, Op

CARRY = Register("carry", PRED)

# These only move bits about. The numbers are of the operands that say how.
_MOVES = {
    "mov": (),
    "cvt": (),
    "brev": (),
    "shl": (2,),
    "shr": (2,),
    "szext": (2,),
    "shf": (3,),
    "prmt": (3,),
    "bfe": (2, 3),
    "bfi": (3, 4),
}
_ZERO = Literal("0x0")


def sources_of(instruction: Instruction) -> list[Register]:
    return inputs_of(instruction) + [CARRY] * (instruction.opcode in ("addc", "subc", "madc"))


def targets_of(instruction: Instruction) -> list[Register]:
    return results_of(instruction) + [CARRY] * ("cc" in instruction.modifiers)


def either(shadows: Iterable[str]) -> str:
    present = [each for each in dict.fromkeys(shadows) if each != "0"]
    return reduce(lambda a, b: f"KB_EITHER({a}, {b})", present) if present else "0"


def spoiled(shadow: str) -> str:
    return f"KB_SPOILED({shadow})" if shadow != "0" else shadow


class Shadows:
    """Those of one function's registers."""

    def __init__(self, shadowed: Container[str]) -> None:
        self._shadowed = shadowed

    def of(self, operand: Operand | None) -> str:
        names = (each.name for each in registers_in(operand))
        return either(f"j{name}" for name in names if name in self._shadowed)

    def of_any(self, operands: Iterable[Operand]) -> str:
        return either(map(self.of, operands))

    def assign(self, targets: Iterable[Register], shadow: str) -> str:
        names = [name for each in targets if (name := self.of(each)) != "0"]
        return f"{' = '.join(names)} = {shadow};" if names else ""

    def follow(self, op: Op) -> str:
        """The statement that goes before the instruction's own."""
        instruction = replace(op.instruction, guard=None)
        targets, any_input = targets_of(instruction), self.of_any(sources_of(instruction))
        if any_input == "0" or not targets:
            return self.assign(targets, "0")
        is_plain = CARRY not in (*sources_of(instruction), *targets) and all(t.bits <= 64 for t in op.types)
        rule = self._rule_for(op) if is_plain and op.types else None
        return (rule and rule(op)) or self.assign(targets, spoiled(any_input))

    def _rule_for(self, op: Op) -> Callable[[Op], str | None] | None:
        if op.opcode in ("selp", "slct"):
            return self._select
        if op.opcode == "cvt" and any(each.is_float for each in op.types):
            return self._convert
        if op.opcode in _MOVES:
            return self._move
        if op.opcode == "setp":
            return self._compare
        if op.opcode in ("and", "or", "xor", "not"):
            return self._bitwise
        if op.type.lanes > 1 or (op.opcode.startswith("v") and op.opcode[-1] in "24"):
            return self._lanewise
        if op.type.is_float or "sat" in op.instruction.modifiers:
            return None
        return {
            "add": self._sum,
            "sub": self._sum,
            "neg": self._sum,
            "mul": self._product,
            "mad": self._product,
            "dp4a": self._dot_product,
        }.get(op.opcode)

    def _set(self, op: Op, shadow: str) -> str:
        return self.assign(results_of(op.instruction), shadow)

    def _if_any(self, op: Op, operands: Iterable[Operand], code: str) -> str:
        """`code` is slow, and there is seldom any junk."""
        any_ = " | ".join(dict.fromkeys(self.of(each) for each in registers_in(Group(tuple(operands)))))
        return f"if (KB_UNLIKELY({any_ or 0})) {{ {code} }} else {{ {self._set(op, '0')} }}"

    def _select(self, op: Op) -> str:
        first, second = (Register(self.of(each), U32) for each in op.operands[1:3])
        result = op.types[0].name
        modifiers = list(op.instruction.modifiers)
        modifiers[modifiers.index(result)] = "u32"
        operands = (Register("chosen", U32), first, second, op.operands[3])
        choice = _translated(op, replace(op.instruction, modifiers=tuple(modifiers), operands=operands))
        return f"u32 chosen; {choice} " + self._set(op, either(["chosen", spoiled(self.of(op.operands[3]))]))

    def _move(self, op: Op) -> str | None:
        """The instruction itself is run on the masks of its inputs' junk bits."""
        if "sat" in op.instruction.modifiers:
            return None
        if op.opcode == "mov" and not any(isinstance(each, Group) for each in op.operands):
            return self._set(op, self.of(op.operands[1]))
        controls = [op.operands[index] for index in _MOVES[op.opcode]]
        data = [each for index, each in enumerate(op.operands) if index and index not in _MOVES[op.opcode]]
        sources, results = registers_in(Group(tuple(data))), results_of(op.instruction)
        masks = {each: Register(f"from{n}", each.type) for n, each in enumerate(dict.fromkeys(sources))}
        made = {each: Register(f"to{n}", each.type) for n, each in enumerate(dict.fromkeys(results))}
        operands = tuple(
            each if index in _MOVES[op.opcode] else _renamed(each, masks if index else made)
            for index, each in enumerate(op.operands)
        )
        half = len(sources) // 2
        code = [
            f"u32 one = {self.of_any(sources[:half])}, other = {self.of_any(sources[half:])};",
            f"u32 control = {spoiled(self.of_any(controls))};",
            *(
                f"u{each.type.bits} {mask.name} = {self._bits(each, each.type)};"
                for each, mask in masks.items()
            ),
            *(f"u{each.type.bits} {each.name};" for each in made.values()),
            f"{{ {_translated(op, replace(op.instruction, operands=operands, frames=()))} }}",
            *(
                self.assign([each], f"control ?: kb_shadow(one, other, {to.name})")
                for each, to in made.items()
            ),
        ]
        return self._if_any(op, op.operands[1:], " ".join(code))

    def _bits(self, operand: Operand, type_: Type) -> str:
        return "0" if (shadow := self.of(operand)) == "0" else f"(u{type_.bits})kb_junk_bits({shadow})"

    def _convert(self, op: Op) -> str:
        """A copy may change the type of its elements."""
        (target, source), inputs = op.types, op.operands[1:]
        if source.lanes > 1:
            return self._set(op, spoiled(self.of(inputs[0])))
        if target.lanes == 1 and all(each.type.bits == source.bits for each in registers_in(inputs[0])):
            return self._set(op, f"KB_CONVERTED({self.of(inputs[0])})")
        lane = (1 << target.lane_bits) - 1 if target.lanes > 1 else (1 << 64) - 1
        bits = " | ".join(
            f"({self._bits(each, source)} ? {lane << index * target.lane_bits & (1 << 64) - 1:#x}ull : 0)"
            for index, each in enumerate(reversed(inputs))
        )
        shadow = f"kb_shadow({self.of(inputs[0])}, {self.of_any(inputs[1:])}, {bits})"
        return self._if_any(op, inputs, self._set(op, shadow))

    def _compare(self, op: Op) -> str | None:
        if not (combines := {"and", "or"} & set(op.instruction.modifiers)):
            return None
        settles = "!" * ("and" in combines) + op.read(3, PRED)
        compared = f"({settles} ? 0 : {self.of_any(op.operands[1:3])})"
        return self._set(op, spoiled(either([compared, self.of(op.operands[3])])))

    def _bitwise(self, op: Op) -> str:
        inputs = op.operands[1:3]
        ones = f"{1 if op.type == PRED else (1 << op.type.bits) - 1:#x}ull"
        if op.opcode == "not":
            return self._set(op, f"{self.of(inputs[0])} & ~KB_MAY_BE_COPIED")
        # The bits of each that let the other's junk through.
        passing = {"and": "{0}", "or": "{0} ^ {1}", "xor": "{1}"}[op.opcode]
        arguments = (f"{self.of(each)}, ({passing.format(op.read(each), ones)}) & {ones}" for each in inputs)
        shadow = f"kb_shadow_of_and({', '.join(arguments)})" + " & ~KB_MAY_BE_COPIED" * (op.opcode == "xor")
        return self._if_any(op, inputs, self._set(op, shadow))

    def _lanewise(self, op: Op) -> str | None:
        is_video = op.opcode.startswith("v")
        if is_video and "add" in op.instruction.modifiers:
            return None
        inputs = op.operands[1:3] if is_video else op.operands[1:]
        width = 32 // int(op.opcode[-1]) if is_video else op.type.lane_bits
        bits = " | ".join(self._bits(each, U32) for each in inputs)
        shadow = f"kb_shadow({spoiled(self.of_any(inputs))}, 0, kb_whole_lanes({bits}, {width}))"
        return self._if_any(op, inputs, self._set(op, shadow))

    def _sum(self, op: Op) -> str:
        return self._set(op, f"KB_CARRIED({self.of_any(op.operands[1:])})")

    def _product(self, op: Op) -> str:
        """Anything times zero is zero."""
        a, b = op.operands[1:3]
        factors = [self.of(a), self.of(b)]
        if isinstance(a, Register) and isinstance(b, Register):
            factors = [
                f"{self.of(one)} * (({op.read(other)} | {self.of(other)}) != 0)"
                for one, other in ((a, b), (b, a))
                if self.of(one) != "0"
            ]
        shadow = either([*factors, self.of_any(op.operands[3:])])
        return self._set(op, f"KB_CARRIED({shadow})" if "lo" in op.instruction.modifiers else spoiled(shadow))

    def _dot_product(self, op: Op) -> str:
        arguments = (f"{self.of(each)}, kb_whole_lanes({op.read(each, U32)}, 8)" for each in op.operands[1:3])
        terms = f"u32 terms = kb_shadow_of_and({', '.join(arguments)});"
        shadow = spoiled(either(["terms", self.of(op.operands[3])]))
        return self._if_any(op, op.operands[1:], f"{terms} {self._set(op, shadow)}")


def _translated(op: Op, instruction: Instruction) -> str:
    return Op(op.function, op.index, instruction).translate()


def _renamed(operand: Operand, names: dict[Register, Register]) -> Operand:
    """A constant has no junk bits, and a result that is thrown away stays so."""
    if isinstance(operand, Group):
        return Group(tuple(_renamed(each, names) for each in operand.items))
    if isinstance(operand, Register):
        return names[operand]
    return operand if operand == Name("_") else _ZERO
