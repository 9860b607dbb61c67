"""One instruction on its way to a routine. The scalar form's handlers say what it computes."""

from kbisect.code.ptx.syntax import Name, Operand, Register, Type, Unsupported
from kbisect.devices.cpu.lanes.ir import Action, Guard, Input, Step, Value
from kbisect.devices.cpu.lanes.routines import routine
from kbisect.devices.cpu.lanes.scope import Scope
from kbisect.devices.cpu.translate.op import Op, c_type

_ROUNDED_BY_THE_PROCESSOR = ("add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt")


class LaneOp(Op):
    """Its C names the operands by their order, where an `Op` names the registers."""

    def __init__(self, scope: Scope, index: int) -> None:
        super().__init__(scope.function, index, scope.function.body.instructions[index])
        self.scope = scope
        self._inputs: dict[Input, str] = {}
        self._results: dict[Value, str] = {}

    @property
    def site(self) -> int:
        """A routine reports nothing: it only stops the launch."""
        return 0

    @property
    def guard(self) -> Guard | None:
        return self.scope.guard_of(self.instruction)

    def name_of(self, value: Input) -> str:
        return self._inputs.setdefault(value, f"a{len(self._inputs)}")

    def read(self, operand: int | Operand, type_: Type | None = None) -> str:
        type_, operand = type_ or self.type, self.operands[operand] if isinstance(operand, int) else operand
        negation = "!" * (isinstance(operand, Register) and operand.negated)
        return f"(({c_type(type_)}){negation}{self.name_of(self.scope.input(operand, type_))})"

    def write(self, value: str, type_: Type | None = None, to: Operand | None = None) -> str:
        match to or self.operands[0]:
            case Register() as register:
                name = self._result(self.scope.register(register))
                return f"{name} = ({c_type(type_ or self.type)})({value});"
            case Name("_"):
                return f"(void)({value});"
        raise Unsupported

    def _result(self, value: Value) -> str:
        return self._results.setdefault(value, f"d{len(self._results)}")

    def finish(self, *parts: str, is_steady: bool = False) -> None:
        """Emits the step. The parts are those of a routine."""
        results, inputs = tuple(self._results), tuple(self._inputs)
        code = routine(results, inputs, *parts)
        self.scope.emit(Step(Action.COMPUTE, results, inputs, self.guard, code, is_steady))

    def compute(self) -> None:
        """An instruction that needs nothing but its own lane's registers."""
        # Changing the processor's rounding is slow, so it is done once for all lanes.
        rounding = self.opcode in _ROUNDED_BY_THE_PROCESSOR and self.take("rz", "rm", "rp")
        statement, carry = self.translate(), self.scope.kernel.carry
        if self.opcode in ("addc", "subc", "madc"):
            statement = f"t->carry = {self.name_of(carry)}; {statement}"
        if "cc" in self.instruction.modifiers:
            statement += f" {self._result(carry)} = t->carry;"
        before, after = (
            (f"KB_ROUND_TOWARD(KB_{rounding.upper()})", "KB_ROUND_AS_BEFORE") if rounding else ("", "")
        )
        self.finish(before, statement, after, is_steady="kb_watch" not in statement)
