"""Integer, bit and predicate instructions."""

from kbisect.code.ptx.syntax import Type, Unsupported, type_named
from kbisect.devices.cpu.translate.op import PRED, U32, U64, Op, c_type, handles

_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lo": "<",
    "ls": "<=",
    "hi": ">",
    "hs": ">=",
}


def scalar(op: Op) -> Type:
    if op.type.lanes > 1:
        raise Unsupported
    return op.type


def saturated(value: str, type_: Type) -> str:
    bits = type_.bits - (type_.kind == "s")
    return f"kb_clamp({value}, {f'-((s128)1 << {bits})' if type_.kind == 's' else 0}, kb_ones({bits}))"


def _each_lane(op: Op, formula: str) -> str:
    lane, inputs = op.type.lane, op.inputs()
    results = []
    for at in range(0, op.type.bits, lane.bits):
        parts = (f"({c_type(lane)})({each} >> {at})" for each in inputs)
        results.append(f"(u32)(u{lane.bits})({formula.format(*parts)}) << {at}")
    return op.write(" | ".join(results))


def _with_carry(op: Op, a: str, sign: str, b: str, carry_in: bool) -> str:
    """After a subtraction the flag means "no borrow". nvcc's 128-bit division relies on that."""
    unsigned, subtracts = f"u{op.type.bits}", sign == "-"
    carry = "t->carry" if carry_in else f"{subtracts:d}"
    code = (
        f"u128 sum = (u128)({unsigned})({a}) + ({unsigned}){'~' * subtracts}({b}) + {carry}; "
        f"{op.write('sum')}"
    )
    return code + (f" t->carry = sum >> {op.type.bits} & 1;" if op.take("cc") else "")


@handles("add", "sub", "addc", "subc", floats=False)
def add(op: Op) -> str:
    if op.type.lanes > 1 and op.opcode == "add":
        return _each_lane(op, "{0} + {1}")
    type_, (a, b), sign = scalar(op), op.inputs(), "+" if op.opcode.startswith("add") else "-"
    if op.opcode.endswith("c") or "cc" in op.instruction.modifiers:
        return _with_carry(op, a, sign, b, op.opcode.endswith("c"))
    return op.write(saturated(f"(s128){a} {sign} {b}", type_) if op.take("sat") else f"{a} {sign} {b}")


@handles("mul", "mad", "madc", "mul24", "mad24", floats=False)
def multiply(op: Op) -> str:
    type_, half = scalar(op), op.need("lo", "hi", "wide")
    double = type_named(f"{type_.kind}{2 * type_.bits}")
    a, b, shift = op.read(1), op.read(2), type_.bits
    if op.opcode.endswith("24"):
        a, b, shift = f"(({c_type(type_)})({a} << 8) >> 8)", f"(({c_type(type_)})({b} << 8) >> 8)", 16
    product = (
        f"{a} * {b}" if half == "lo" else f"({c_type(double)}){a} * {b}" + f" >> {shift}" * (half == "hi")
    )
    result = double if half == "wide" else type_
    if op.opcode.startswith("mul"):
        return op.write(product, result)
    if op.opcode == "madc" or "cc" in op.instruction.modifiers:
        return _with_carry(op, product, "+", op.read(3), op.opcode == "madc")
    total = f"({product}) + {op.read(3, result)}"
    return op.write(saturated(total, type_) if op.take("sat") else total, result)


@handles("div", "rem", floats=False)
def divide(op: Op) -> str:
    a, b = op.inputs()
    exact, by_minus_one = (f"{a} / {b}", f"-{a}") if op.opcode == "div" else (f"{a} % {b}", "0")
    # Neither case traps on a GPU.
    return op.write(f"!{b} ? -1 : " + f"{b} == -1 ? {by_minus_one} : " * (op.type.kind == "s") + exact)


_FORMULAS = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "cnot": "!{0}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "sad": "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})",
    "brev": "kb_reverse({0}, {bits})",
    "popc": "__builtin_popcountll({0})",
    "clz": "{0} ? __builtin_clzll({0}) - (64 - {bits}) : {bits}",
    "fns": "kb_nth_set_bit({0}, {1}, {2})",
    "prmt": "kb_permute({0}, {1}, {2})",
    "lop3": "kb_lookup3({0}, {1}, {2}, {3})",
    "bfi": "kb_insert({0}, {1}, {2}, {3})",
    "bfe": "kb_extract({0}, {1}, {2}, {bits}, {signed:d})",
}


@handles(*_FORMULAS, floats=False)
def formula(op: Op) -> str:
    if op.opcode in ("min", "max") and ((relu := op.take("relu")) or op.type.lanes > 1):
        extreme = _FORMULAS[op.opcode]
        return _each_lane(op, f"({extreme}) < 0 ? 0 : {extreme}" if relu else extreme)
    return op.write(
        _FORMULAS[op.opcode].format(*op.inputs(), bits=scalar(op).bits, signed=op.type.kind == "s")
    )


@handles("not")
def invert(op: Op) -> str:
    return op.write(("!" if op.type.kind == "pred" else "~") + op.read(1))


@handles("shl", "shr")
def shift(op: Op) -> str:
    a, count, bits = op.read(1), op.read(2, U32), op.type.bits
    beyond = f"{a} >> {bits - 1}" if op.opcode == "shr" and op.type.kind == "s" else "0"
    return op.write(f"{count} >= {bits} ? {beyond} : {a} {'<<' if op.opcode == 'shl' else '>>'} {count}")


def _limited(op: Op, count: str) -> str:
    return f"({count} & 31)" if op.need("clamp", "wrap") == "wrap" else f"({count} < 32 ? {count} : 32)"


@handles("shf")
def funnel_shift(op: Op) -> str:
    low, high, count = op.inputs()
    both, count = f"((u64){high} << 32 | {low})", _limited(op, count)
    return op.write(f"{both} << {count} >> 32" if op.need("l", "r") == "l" else f"{both} >> {count}")


@handles("bmsk")
def bit_mask(op: Op) -> str:
    start, width = op.inputs()
    if op.need("clamp", "wrap") == "wrap":
        return op.write(f"kb_ones({width} & 31) << ({start} & 31)")
    return op.write(f"{start} < 32 ? kb_ones({width}) << {start} : 0")


@handles("szext")
def extend(op: Op) -> str:
    return op.write(
        f"kb_extract({op.read(1)}, 0, {_limited(op, op.read(2, U32))}, 32, {op.type.kind == 's':d})"
    )


@handles("bfind")
def find_bit(op: Op) -> str:
    a = op.read(1)
    return op.write(f"kb_top_bit({a} < 0 ? ~{a} : {a}, {op.type.bits}, {bool(op.take('shiftamt')):d})", U32)


def _part(word: str, index: int, bits: int, type_: Type) -> str:
    return f"(s32)({type_.kind}{bits})({word} >> {index * bits})"


@handles("dp4a", "dp2a")
def dot_product(op: Op) -> str:
    (a, b, c), (a_type, b_type) = op.inputs(U32), op.types
    count = int(op.opcode[2])
    first = 2 if count == 2 and op.need("lo", "hi") == "hi" else 0
    terms = [f"{_part(a, i, 32 // count, a_type)} * {_part(b, first + i, 8, b_type)}" for i in range(count)]
    return op.write(" + ".join([c, *terms]), U32)


_VIDEO = {
    "vadd": "{0} + {1}",
    "vsub": "{0} - {1}",
    "vabsdiff": "{0} < {1} ? {1} - {0} : {0} - {1}",
    "vmin": "{0} < {1} ? {0} : {1}",
    "vmax": "{0} > {1} ? {0} : {1}",
    "vavrg": "({0} + {1} + ({0} + {1} >= 0)) >> 1",
    "vshl": "{0} << {1}",
    "vshr": "{0} >> {1}",
}


@handles(*(name + lanes for name in (*_VIDEO, "vset") for lanes in ("", "2", "4")))
def video(op: Op) -> str:
    name = op.opcode.rstrip("24")
    count = int(op.opcode.removeprefix(name) or 1)
    bits, (a_type, b_type) = 32 // count, op.types[-2:]
    template = f"{{0}} {_COMPARISONS[op.need(*_COMPARISONS)]} {{1}}" if name == "vset" else _VIDEO[name]
    saturates, results = op.take("sat"), []
    for i in range(count):
        a, b = (
            f"(s64)({t.kind}{bits})({op.read(n, U32)} >> {i * bits})" for n, t in ((1, a_type), (2, b_type))
        )
        value = f"({template.format(a, _limited(op, b) if name in ('vshl', 'vshr') else b)})"
        results.append(saturated(value, type_named(f"{op.types[0].kind}{bits}")) if saturates else value)
    if op.take("add"):
        return op.write(" + ".join([op.read(3, U32), *results]), U32)
    return op.write(
        " | ".join(f"(u32)(u{bits}){value} << {i * bits}" for i, value in enumerate(results)), U32
    )


def finish_comparison(op: Op, lanes: list[str]) -> str:
    """Combines with the optional predicate, and writes `set`'s or `setp`'s results."""
    outcomes = lanes if len(lanes) == 2 or op.opcode == "set" else [lanes[0], f"!({lanes[0]})"]
    if combine := op.take("and", "or", "xor"):
        outcomes = [_FORMULAS[combine].format(f"({each})", op.read(3, PRED)) for each in outcomes]
    if op.opcode == "setp":
        return f"u8 first = {outcomes[0]}, second = {outcomes[1]}; " + op.write_each(
            ["first", "second"], PRED
        )
    result = op.types[0]
    width = result.bits // len(outcomes)
    true = (
        {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}[result.lane.name]
        if result.is_float
        else (1 << width) - 1
    )
    return op.write(
        " | ".join(f"(({each}) ? {true << i * width:#x}u : 0)" for i, each in enumerate(outcomes)), result
    )


@handles("setp", "set", floats=False)
def compare(op: Op) -> str:
    return finish_comparison(op, [f"{op.read(1)} {_COMPARISONS[op.need(*_COMPARISONS)]} {op.read(2)}"])


@handles("selp")
def select(op: Op) -> str:
    return op.write(f"{op.read(3, PRED)} ? {op.read(1)} : {op.read(2)}")


@handles("slct")
def select_by_sign(op: Op) -> str:
    result, sign = op.types[0], op.read(3)
    if op.type.is_float:
        sign = f"kb_flush32(kb_f32({sign}))" if op.take("ftz") else f"kb_f32({sign})"
    return op.write(f"{sign} >= 0 ? {op.read(1, result)} : {op.read(2, result)}", result)


@handles("createpolicy")
def cache_policy(op: Op) -> str:
    op.take_prefixed("L2", "fractional", "range", "cvt")
    return op.write("0", U64)
