"""Floating-point arithmetic, in single, double, half and bfloat16, and in pairs of the last two."""

from kbisect.code.ptx.syntax import Literal, Operand, Type, Unsupported
from kbisect.devices.cpu.translate.integers import finish_comparison
from kbisect.devices.cpu.translate.op import PRED, Op, handles

ROUNDINGS = ("rn", "rz", "rm", "rp")
_INFINITIES = (Literal("0f7F800000"), Literal("0d7FF0000000000000"))


def number_type(type_: Type) -> str:
    return "float" if type_.lane_bits == 32 else "double"


def decode(bits: str, type_: Type, ftz: bool = False, lane: int = 0) -> str:
    name = type_.lane.name
    bits = f"{bits} >> 16" if lane else bits
    if ftz and name == "f16":
        return f"kb_f16(kb_flush16({bits}))"
    return f"kb_flush32(kb_{name}({bits}))" if ftz and name != "f64" else f"kb_{name}({bits})"


def encode(value: str, type_: Type, ftz: bool = False, rounding: str = "rn") -> str:
    name = type_.lane.name
    if name == "f32":
        return f"kb_bits32(kb_flush32({value}))" if ftz else f"kb_bits32({value})"
    if name == "f64":
        return f"kb_raw64({value})"
    value = f"kb_flush32({value})" if ftz and name == "bf16" else value
    bits = f"kb_to_{name}({value}, KB_{rounding.upper()})"
    return f"kb_flush16({bits})" if ftz and name == "f16" else bits


def rounded(
    rounding: str, operands: dict[str, str], operand_type: str, result_type: str, formula: str
) -> str:
    """Declares the operands and `result`, which is computed with the given rounding."""
    assignments = ", ".join(f"{name} = {value}" for name, value in operands.items())
    if rounding in ("", "rn"):
        return f"{operand_type} {assignments}; {result_type} result = {formula};"
    return (
        f"u32 control = kb_round_toward(KB_{rounding.upper()}); volatile {operand_type} {assignments}; "
        f"volatile {result_type} result = {formula}; kb_round_as_before(control);"
    )


def clamped(op: Op) -> str:
    """What `.sat` or `.relu` makes of `result`."""
    return {"": "result", "sat": "kb_saturate(result)", "relu": "(result <= 0 ? 0 : result)"}[
        op.take("sat", "relu")
    ]


def _lanewise(op: Op, formula: str, rounding: str = "", watched: bool = True) -> str:
    type_, ftz, final = op.type, bool(op.take("ftz")), clamped(op)
    number, code = number_type(type_), f"u{type_.bits} packed = 0;"
    for lane in range(type_.lanes):
        operands = {
            name: decode(bits, type_, ftz, lane) for name, bits in zip("abc", op.inputs(), strict=False)
        }
        code += f" {{ {rounded(rounding, operands, number, number, formula)}"
        arguments = ", ".join([*operands, "0", "0"][:3])
        code += f" result = KB_MENDED(result, {arguments});" * watched
        code += f" u{type_.bits} bits = {encode(final, type_, ftz)}; packed |= bits << {16 * lane};"
        if watched:
            code += f" kb_watch(t, {op.site}, {decode('bits', type_)}, {len(operands)}, {arguments});"
        code += " }"
    return f"{code} {op.write('packed')}"


_FORMULAS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "rcp": "1 / a",
    "sqrt": "sqrt{f}(a)",
    "fma": "fma{f}(a, b, c)",
    "mad": "fma{f}(a, b, c)",
    "rsqrt": "1 / sqrt(a)",
    "sin": "sin(a)",
    "cos": "cos(a)",
    "lg2": "log2(a)",
    "ex2": "exp2(a)",
    "tanh": "tanh(a)",
}
_NARROW_FORMULAS = {
    "add": "kb_sum_to_odd(a, b)",
    "sub": "kb_sum_to_odd(a, -b)",
    "fma": "kb_sum_to_odd(a * b, c)",
}
_APPROXIMATIONS = {
    "div.approx.f32": "kb_fast_divide(a, b)",
    "div.approx.ftz.f32": "kb_fast_divide(a, b)",
    "rcp.approx.ftz.f64": "kb_upper_word(1 / kb_upper_word(a, 0), 1u << 31)",
    "rsqrt.approx.ftz.f64": "kb_upper_word(1 / sqrt(kb_upper_word(a, 0)), 1u << 31)",
}


@handles(*_FORMULAS, floats=True)
def arithmetic(op: Op) -> str:
    op.take("approx", "full")
    if formula := _APPROXIMATIONS.get(op.instruction.mnemonic):
        return _lanewise(op, formula)
    # Other approximate forms get the correctly rounded result, which lies within their error bounds.
    if op.type.lane_bits == 16:
        op.take("rn")
        return _lanewise(op, _NARROW_FORMULAS.get(op.opcode, _FORMULAS[op.opcode]))
    if op.type.lanes > 1:
        raise Unsupported
    return _lanewise(op, _FORMULAS[op.opcode].format(f="f" * (op.type.bits == 32)), op.take(*ROUNDINGS))


@handles("min", "max", floats=True)
def extreme(op: Op) -> str:
    if len(op.operands) != 3:
        raise Unsupported
    return _lanewise(
        op, "a != a || b != b ? NAN : " * bool(op.take("NaN")) + f"kb_{op.opcode}(a, b)", watched=False
    )


@handles("neg", "abs", floats=True)
def change_sign(op: Op) -> str:
    if "ftz" in op.instruction.modifiers:
        return _lanewise(op, "-a" if op.opcode == "neg" else "fabs(a)", watched=False)
    signs = sum(1 << op.type.lane_bits * (lane + 1) - 1 for lane in range(op.type.lanes))
    return op.write(f"{op.read(1)} {'^' if op.opcode == 'neg' else '& ~'} {signs:#x}ull")


@handles("copysign")
def copy_sign(op: Op) -> str:
    sign = f"{1 << op.type.bits - 1:#x}ull"
    return op.write(f"({op.read(1)} & {sign}) | ({op.read(2)} & ~{sign})")


_TESTS = {
    "finite": "isfinite({0})",
    "infinite": "isinf({0})",
    "number": "!isnan({0})",
    "notanumber": "isnan({0})",
    "normal": "isnormal({0}) || {0} == 0",
    "subnormal": "fpclassify({0}) == FP_SUBNORMAL",
}


@handles("testp")
def classify(op: Op) -> str:
    return op.write(f"({_TESTS[op.need(*_TESTS)].format(decode(op.read(1), op.type))}) != 0", PRED)


_COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "islessgreater({0}, {1})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "equ": "!islessgreater({0}, {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "!isunordered({0}, {1})",
    "nan": "isunordered({0}, {1})",
}


@handles("setp", "set", floats=True)
def compare(op: Op) -> str:
    relation, ftz = op.need(*_COMPARISONS), bool(op.take("ftz"))
    template = _COMPARISONS[relation]
    if not _asks_for_nan(relation, op.operands[1], op.operands[2]):
        overruled = "kb_is_overruled({0}, KB_NAN_DECIDES) || kb_is_overruled({1}, KB_NAN_DECIDES)"
        template = f"(!({template}) == ({overruled}))"
    lanes = [
        template.format(*(decode(op.read(n), op.type, ftz, lane) for n in (1, 2)))
        for lane in range(op.type.lanes)
    ]
    return finish_comparison(op, lanes)


def _asks_for_nan(relation: str, first: Operand, second: Operand) -> bool:
    """As isnan, isfinite and x != x do. Code that asks has a plan for one."""
    return relation in ("num", "nan") or first == second or second in _INFINITIES
