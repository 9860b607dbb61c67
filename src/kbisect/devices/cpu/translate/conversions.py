"""Moves, and conversions between types and between address spaces."""

from kbisect.code.ptx.syntax import Group, Instruction, Literal, Type, Unsupported, type_named
from kbisect.devices.cpu.translate.floats import ROUNDINGS, clamped, decode, encode, number_type, rounded
from kbisect.devices.cpu.translate.integers import saturated, shift
from kbisect.devices.cpu.translate.op import U32, U64, Op, c_type, handles

_TO_INTEGRAL = {"rni": "__builtin_roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil", "": ""}
_LARGEST = {"f16": "0x1.ffcp15", "bf16": "0x1.fep127", "tf32": "0x1.ffcp127"}


def widens_bfloat(instruction: Instruction) -> bool:
    """As cuda_bf16.hpp does below sm_90."""
    match instruction.mnemonic, instruction.operands:
        case "mov.b32", (_, Group((Literal("0"), _))):
            return True
    return False


def rounds_to_bfloat(instruction: Instruction) -> bool:
    """Is it the shift that gives cuda_bf16.hpp the bits to round by? Below sm_80 it has no instruction."""
    is_shift = instruction.mnemonic == "shl.b32" and instruction.operands[2:] == (Literal("16"),)
    return is_shift and any("__internal_float2bfloat16" in each.function for each in instruction.frames[:1])


def _listed(op: Op) -> str:
    """Gives it a site, since the kernel's precision is read from those."""
    return f"(void){op.site}; "


@handles("shl")
def shift_left(op: Op) -> str:
    if rounds_to_bfloat(op.instruction):
        return _listed(op) + op.write(f"kb_bf16_remainder({op.read(1)})")
    return shift(op)


@handles("mov")
def move(op: Op) -> str:
    target, source = op.operands
    if isinstance(source, Group) and widens_bfloat(op.instruction):
        return _listed(op) + op.write(f"kb_raw32(kb_bf16({op.read(source.items[1], type_named('b16'))}))")
    if isinstance(source, Group):
        part = type_named(f"b{op.type.bits // len(source.items)}")
        return op.write(
            " | ".join(
                f"({c_type(op.type)}){op.read(item, part)} << {i * part.bits}"
                for i, item in enumerate(source.items)
            )
        )
    if isinstance(target, Group):
        part = type_named(f"b{op.type.bits // len(target.items)}")
        return f"{c_type(op.type)} whole = {op.read(1)}; " + op.write_each(
            [f"whole >> {i * part.bits}" for i in range(len(target.items))], part
        )
    return op.write(op.read(1))


@handles("cvt")
def convert(op: Op) -> str:
    if len(op.types) != 2:
        raise Unsupported
    target, source = op.types
    if "e" in (target.kind, source.kind):
        return _convert_pair(op, target, source)
    if target.is_float:
        return _to_float(op, target, source)
    if not source.is_float:
        return op.write(saturated(op.read(1), target) if op.take("sat") else op.read(1), target)
    op.take("sat")
    value = decode(op.read(1), source, bool(op.take("ftz")) and source.bits == 32)
    number = f"{_TO_INTEGRAL[op.need(*_TO_INTEGRAL)]}({value})"
    for_nan = f"1ull << {target.bits - 1}" if 64 in (source.bits, target.bits) else "0"
    clamp = "kb_to_signed" if target.kind == "s" else "kb_to_unsigned"
    # An experiment gives another number for what has none.
    overruled = "kb_is_overruled(x, KB_NAN_DECIDES) || (KB_EXPERIMENT >= KB_NAN_DECIDES && isinf(x))"
    return f"double x = {number}; if ({overruled}) x = 1; " + op.write(
        f"x != x ? {for_nan} : {clamp}(x, {target.bits})", target
    )


def _convert_pair(op: Op, target: Type, source: Type) -> str:
    """To or from 8-bit floats. Of two operands, the first goes to the upper half."""
    op.need("rn")
    if target.lanes != 2 or (target.kind == "e") != bool(op.take("satfinite")):
        raise Unsupported
    inputs, final = op.inputs(), clamped(op)
    lanes = [f"{inputs[0]} >> {source.lane_bits}", inputs[0]] if source.lanes == 2 else inputs
    bits = f"kb_to_{target.lane.name}({final})" if target.kind == "e" else encode(final, target)
    pack = f"packed = packed << {target.lane_bits} | {bits};"
    steps = (f"{{ double result = kb_{source.lane.name}({each}); {pack} }}" for each in lanes)
    return f"u32 packed = 0; {' '.join(steps)} {op.write('packed', target)}"


def _to_float(op: Op, target: Type, source: Type) -> str:
    ftz, rounding, final = bool(op.take("ftz")), op.take(*ROUNDINGS, "rna"), clamped(op)
    integral = _TO_INTEGRAL[op.take(*_TO_INTEGRAL)]
    if op.take("satfinite"):
        final = f"kb_within({final}, {_LARGEST[target.lane.name]})"
    code = (_listed(op) if source.is_float and source.bits == 16 else "") + f"u{target.bits} packed = 0;"
    for bits in op.inputs():
        value = f"{integral}({decode(bits, source, ftz and source.bits == 32)})" if source.is_float else bits
        operand_type = "double" if source.is_float else c_type(source)
        if target.name == "tf32":
            step, result = (
                f"double a = {value}, result = a;",
                f"kb_narrow({final}, 8, 10, KB_{rounding.upper()}) << 13",
            )
        elif target.lane_bits == 16:
            step, result = (
                rounded("", {"a": value}, operand_type, "double", "a"),
                encode(final, target, rounding=rounding or "rn"),
            )
        else:
            step, result = (
                rounded(rounding, {"a": value}, operand_type, number_type(target), "a"),
                encode(final, target, ftz),
            )
        narrows = source.bits > target.lane_bits
        watch = f"kb_watch(t, {op.site}, {decode('packed', target)}, 1, a, 0, 0);" if narrows else ""
        code += f" {{ {step} packed = packed << 16 | {result}; {watch} }}"
    return f"{code} {op.write('packed', target)}"


@handles("cvta")
def convert_address(op: Op) -> str:
    sign = "-" if op.take("to") else "+"
    # Only shared addresses are not generic ones already.
    if op.need("global", "const", "local", "param", "shared", "shared::cta", "shared::cluster").startswith(
        "shared"
    ):
        return op.write(f"{op.read(1) if sign == '-' else f'(s32){op.read(1, U32)}'} {sign} t->block->shared")
    return op.write(op.read(1))


@handles("isspacep")
def test_space(op: Op) -> str:
    address = op.read(1, U64)
    shared, local = (
        f"({address} - t->block->shared < KB_SHARED_WINDOW)",
        f"({address} - t->local_base < KB_LOCAL_WINDOW)",
    )
    in_cluster = f"({address} - KB_ARENA < KB_SHARED_SPACE)"
    tests = {
        "shared": shared,
        "shared::cta": shared,
        "shared::cluster": in_cluster,
        "local": local,
        "global": f"!{in_cluster} && !{local}",
    }
    return op.write(tests[op.need(*tests)], U32)
