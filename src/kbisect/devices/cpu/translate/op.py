"""One instruction on its way to C. A modifier that no handler takes makes it unsupported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kbisect.code.ptx.syntax import (
    Group,
    Instruction,
    Literal,
    Name,
    Operand,
    Register,
    Type,
    Unsupported,
    parse_type,
    type_named,
)

if TYPE_CHECKING:
    from kbisect.devices.cpu.translate.function import FunctionWriter

U32, U64, PRED = type_named("u32"), type_named("u64"), type_named("pred")

Handler = Callable[["Op"], str]
HANDLERS: dict[tuple[str, bool], Handler] = {}


def handles(*opcodes: str, floats: bool | None = None) -> Callable[[Handler], Handler]:
    """Registers a handler for the opcodes' float forms, their other forms or, by default, both."""

    def register(handler: Handler) -> Handler:
        for opcode in opcodes:
            for is_float in (False, True) if floats is None else (floats,):
                HANDLERS[opcode, is_float] = handler
        return handler

    return register


def c_type(type_: Type) -> str:
    return f"{'s' if type_.kind == 's' else 'u'}{type_.bits}"


def items_of(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


class Op:
    def __init__(self, function: FunctionWriter, index: int, instruction: Instruction) -> None:
        self.function, self.index, self.instruction = function, index, instruction
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.types = [found for modifier in instruction.modifiers if (found := parse_type(modifier))]
        self._modifiers = [modifier for modifier in instruction.modifiers if not parse_type(modifier)]

    def translate(self) -> str:
        handler = HANDLERS.get((self.opcode, bool(self.types) and self.type.is_float))
        if not handler:
            raise Unsupported
        try:
            code = handler(self)
        except (LookupError, ValueError, ZeroDivisionError):
            # A handler unpacks the operands and types of the forms that it knows.
            raise Unsupported from None
        if self._modifiers:
            raise Unsupported
        return code

    def guarded(self, code: str) -> str:
        guard = self.instruction.guard
        return f"if ({self.read(guard, PRED)}) {{ {code} }}" if guard else f"{{ {code} }}"

    @property
    def type(self) -> Type:
        if not self.types:
            raise Unsupported
        return self.types[-1]

    @property
    def site(self) -> int:
        return self.function.site_of(self.index)

    def take(self, *choices: str) -> str:
        """Removes and returns the first modifier that is among the choices, or returns ''."""
        found = next((modifier for modifier in self._modifiers if modifier in choices), "")
        if found:
            self._modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unsupported

    def take_prefixed(self, *prefixes: str) -> list[str]:
        return [self.take(modifier) for modifier in list(self._modifiers) if modifier.startswith(prefixes)]

    def read(self, operand: int | Operand, type_: Type | None = None) -> str:
        """The operand's bits, as a C integer of the type's width and sign."""
        type_ = type_ or self.type
        match self.operands[operand] if isinstance(operand, int) else operand:
            case Register(name, _, negated):
                value = "!" * negated + name
            case Literal() as literal:
                value = (
                    f"{literal.bits(type_) != 0:d}"
                    if type_.kind == "pred"
                    else f"{literal.bits(type_):#x}ull"
                )
            case Name() as name:
                value = self.function.value_of(name)
            case _:
                raise Unsupported
        return f"(({c_type(type_)}){value})"

    def inputs(self, type_: Type | None = None) -> list[str]:
        return [self.read(operand, type_) for operand in self.operands[1:]]

    def write(self, value: str, type_: Type | None = None, to: Operand | None = None) -> str:
        match to or self.operands[0]:
            case Register(name):
                return f"{name} = ({c_type(type_ or self.type)})({value});"
            case Name("_"):
                return f"(void)({value});"
        raise Unsupported

    def write_each(self, values: list[str], type_: Type | None = None) -> str:
        return " ".join(
            self.write(value, type_, to)
            for to, value in zip(items_of(self.operands[0]), values, strict=False)
        )
