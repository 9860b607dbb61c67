"""One function at one place where it is inlined: what its names stand for, and where its steps go."""

from __future__ import annotations

from dataclasses import dataclass, field

from kbisect.code.ptx.syntax import Instruction, Literal, Name, Operand, Register, Type, Unsupported, Variable
from kbisect.devices.cpu.lanes.ir import Action, Code, Constant, Guard, Input, Step, Value
from kbisect.devices.cpu.lanes.routines import routine
from kbisect.devices.cpu.translate.function import SPECIAL_REGISTERS, FunctionWriter, aligned
from kbisect.devices.cpu.translate.kernel import Translation

_LOCAL_GAP = 128  # between variables, so that a small overrun lands in none


@dataclass
class Kernel:
    """What all its scopes share. Nothing recurses, so each function needs one set of registers."""

    translation: Translation
    sites: dict[Instruction, int]
    code: Code = field(default_factory=Code)
    carry: Value = field(default_factory=lambda: Value(32))
    registers: dict[tuple[FunctionWriter, str], Value] = field(default_factory=dict)
    places: dict[tuple[FunctionWriter, str], int] = field(default_factory=dict)  # in local memory


@dataclass
class Scope:
    kernel: Kernel
    function: FunctionWriter
    arguments: dict[str, int] = field(default_factory=dict)  # their places in local memory

    def emit(self, step: Step) -> None:
        self.kernel.code.steps.append(step)

    def compute(self, bits: int, formula: str, *inputs: Input) -> Value:
        self.assign(result := Value(bits), formula, *inputs)
        return result

    def assign(self, result: Value, formula: str, *inputs: Input, guard: Guard | None = None) -> None:
        code = routine([result], inputs, "", f"d0 = {formula};")
        self.emit(Step(Action.COMPUTE, (result,), inputs, guard, code, is_steady="ctaid" not in formula))

    def register(self, register: Register) -> Value:
        if register.type.bits > 64:
            raise Unsupported
        return self.kernel.registers.setdefault((self.function, register.name), Value(register.type.bits))

    def guard_of(self, instruction: Instruction) -> Guard | None:
        guard = instruction.guard
        return Guard(self.register(guard), guard.negated) if guard else None

    def input(self, operand: Operand, type_: Type) -> Input:
        """It may be wider than the type, or narrower."""
        match operand:
            case Register():
                return self.register(operand)
            case Literal() if type_.bits <= 64:
                number = operand.bits(type_)
                return Constant(type_.bits, int(number != 0) if type_.kind == "pred" else number)
            case Name():
                return self._named(operand)
        raise Unsupported

    def exactly(self, operand: Operand, type_: Type) -> Input:
        value = self.input(operand, type_)
        if isinstance(operand, Register) and operand.negated:
            return self.compute(type_.bits, "!a0", value)
        if isinstance(value, Constant):
            return Constant(type_.bits, value.number % (1 << type_.bits))
        return value if value.bits == type_.bits else self.compute(type_.bits, "a0", value)

    def place_of(self, name: Name) -> int:
        """Of a local variable, or of a call's argument."""
        if name.name in self.arguments:
            return self.arguments[name.name]
        if (key := (self.function, name.name)) not in self.kernel.places:
            variable, taken = self.function.variable(name), self.kernel.code.local_variables
            taken.append((aligned(sum(taken[-1] if taken else ()) + _LOCAL_GAP, 128), variable.size))
            self.kernel.places[key] = taken[-1][0]
        return self.kernel.places[key]

    def parameter_offset(self, name: Name) -> int | None:
        """If it names a parameter of the kernel itself."""
        return (
            self.function.kernel.parameter_offsets.get(name.name) if self.function.source.is_kernel else None
        )

    def _named(self, name: Name) -> Input:
        function, program = self.function, self.function.kernel.program
        if formula := SPECIAL_REGISTERS.get(name.name):
            if "kb_clock" in formula:
                raise Unsupported("it reads the clock")
            return self.compute(32, formula)
        if program.function(function.source.module, name.name):
            raise Unsupported("it takes the address of a function")
        return self._address(name, function.variable(name))

    def _address(self, name: Name, variable: Variable) -> Input:
        translation, program = self.kernel.translation, self.function.kernel.program

        def plus(start: int) -> Constant:
            return Constant(64, (start + name.offset) % (1 << 64))

        if variable.space == "shared":
            return plus(translation.shared.get(variable, translation.dynamic_shared_start))
        if (offset := self.parameter_offset(name)) is not None:
            return self.compute(64, "t->grid->parameters + a0", plus(offset))
        if variable.space in ("local", "param"):
            return self.compute(64, "t->local_base + a0", plus(self.place_of(name)))
        if not (found := program.variable(self.function.source.module, name.name)):
            raise Unsupported
        number = Constant(32, translation.variables.index(program.number_of(*found)))
        return self.compute(64, "t->grid->variables[*a0s] + a1", number, plus(0))
