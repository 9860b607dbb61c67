"""Loads, stores, atomics, fences and asynchronous copies."""

from kbisect.code.ptx.syntax import Address, Instruction, Literal, Name, Operand, Register, Unsupported
from kbisect.devices.cpu.translate.floats import decode, encode
from kbisect.devices.cpu.translate.op import PRED, U32, U64, Op, c_type, handles, items_of

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
_SCOPES = {"cta": "KB_BLOCK", "gpu": "KB_DEVICE", "sys": "KB_SYSTEM"}
_VOLATILE_STORES, _SYSTEM_SCOPE = 1, 2  # kb_host_reach_flags


def take_space(op: Op) -> str:
    return op.take(*_SPACES).partition("::")[0]


def generic_address(op: Op, operand: Operand, space: str) -> str:
    if not isinstance(operand, Address):
        raise Unsupported
    address = f"{op.read(operand.base, U64)} + {operand.offset}ll"
    named_shared = isinstance(operand.base, Name) and op.function.space_of(operand.base) == "shared"
    return f"t->block->shared + (u32)({address})" if space == "shared" or named_shared else address


def vector_length(op: Op) -> int:
    op.take_prefixed("L1::", "L2::")
    return int(op.take("v2", "v4", "v8")[1:] or 1)


def class_of(op: Op) -> tuple[str, str]:
    """How the race checker sees a load or store, and the fence that precedes it."""
    order, scope = op.take("weak", "volatile", "relaxed", "acquire", "release"), op.take(*_SCOPES)
    bypasses = op.take("ca", "cs", "lu", "wb", "cg", "cv", "wt") in ("cg", "wt")
    op.take("nc")
    if scope:
        return "BLOCK_" if scope == "cta" else "ATOMIC_", _fence(scope) * (order == "release")
    if op.instruction in op.function.flow.signal_reads:
        return "ATOMIC_", ""
    # PTX ISA, "Cache Operators": they are only hints. But older libraries poll what a bypassing store wrote.
    return "VOLATILE_" * (order == "volatile" or (bypasses and op.opcode == "st")), ""


def _fence(scope: str) -> str:
    return f"kb_fence(t, {_SCOPES[scope]}); "


def host_reach(instruction: Instruction) -> int:
    """How it could tell the host something while its kernel runs."""
    if "sys" in instruction.modifiers:
        return _SYSTEM_SCOPE
    is_volatile_store = instruction.opcode == "st" and "volatile" in instruction.modifiers
    stays_on_chip = {"shared", "shared::cta", "local"} & set(instruction.modifiers)
    return _VOLATILE_STORES if is_volatile_store and not stays_on_chip else 0


def parameter_at(op: Op, operand: Operand, space: str) -> str | None:
    if space == "param" and isinstance(operand, Address) and isinstance(operand.base, Name):
        return f"{op.function.parameter_bytes(operand.base)} + {operand.offset}"
    return None


@handles("ld", "ldu")
def load(op: Op) -> str:
    space, count, (kind, _) = take_space(op), vector_length(op), class_of(op)
    source = parameter_at(op, op.operands[1], space) or (
        f"kb_source(t, {generic_address(op, op.operands[1], space)}, KB_ACCESS({op.site}, sizeof v, "
        f"KB_{kind}READ))"
    )
    return f"{c_type(op.type)} v[{count}]; memcpy(v, {source}, sizeof v); " + op.write_each(
        [f"v[{i}]" for i in range(count)]
    )


@handles("st")
def store(op: Op) -> str:
    space, count, (kind, fence) = take_space(op), vector_length(op), class_of(op)
    code = (
        f"{fence}{c_type(op.type)} v[{count}] = "
        f"{{{', '.join(op.read(item) for item in items_of(op.operands[1]))}}};"
    )
    if parameter := parameter_at(op, op.operands[0], space):
        return f"{code} memcpy({parameter}, v, sizeof v);"
    target = (
        f"kb_target(t, {generic_address(op, op.operands[0], space)}, KB_ACCESS({op.site}, sizeof v, "
        f"KB_{kind}WRITE), v)"
    )
    if op.type.name in ("f32", "f64") and space != "local":
        code += "".join(
            f" kb_watch(t, {op.site}, {decode(f'v[{i}]', op.type)}, 0, 0, 0, 0);" for i in range(count)
        )
    return f"{code} kb_put(t, {target}, v, sizeof v, {op.function.may_repeat(op.index):d});"


UPDATES = {
    "add": "old + b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
    "exch": "b",
    "cas": "old == b ? c : old",
}


def updated(op: Op, action: str, space: str) -> tuple[str, str]:
    """What an atomic makes of `old` and `b`, and the statement that watches `new` for a NaN."""
    if not (type_ := op.type).is_float:
        return UPDATES[action], ""
    if action != "add":
        raise Unsupported
    ftz = type_.name == "f32" and space != "shared"
    sums = [
        encode(f"{decode('old', type_, ftz, lane)} + {decode('b', type_, ftz, lane)}", type_, ftz)
        for lane in range(type_.lanes)
    ]
    new, old, b = (decode(name, type_) for name in ("new", "old", "b"))
    return (
        " | ".join(f"(u{type_.bits}){total} << {16 * lane}" for lane, total in enumerate(sums)),
        f"kb_watch(t, {op.site}, {new}, 2, {old}, {b}, 0);",
    )


@handles("atom", "red")
def atomic(op: Op) -> str:
    space, scope, action = take_space(op), op.take(*_SCOPES) or "gpu", op.need(*UPDATES)
    releases = op.take("relaxed", "acquire", "release", "acq_rel") in ("release", "acq_rel")
    op.take_prefixed("L2::", "noftz")
    address, *values = op.operands[op.opcode == "atom" :]
    type_, (new, watch) = op.type, updated(op, action, space)
    is_used = op.function.flow.uses.is_used(op.instruction)
    kind = ("KB_BLOCK_WRITE" if scope == "cta" else "KB_ATOMIC_WRITE") + " | KB_OBSERVES" * is_used
    target = f"t, {generic_address(op, address, space)}, KB_ACCESS({op.site}, {type_.size}, {kind})"
    operands = ", ".join(f"{name} = {op.read(value)}" for name, value in zip("bc", values, strict=False))
    # An exchange whose result goes nowhere is a store: what was there before does not matter.
    place = f"kb_target({target}, &b)" if action == "exch" and not is_used else f"kb_atomic({target})"
    update = f"memcpy(&old, place, sizeof old); new = {new};"
    if scope == "sys":  # the host may be updating it too
        swap = f"__sync_bool_compare_and_swap(({c_type(type_)}*)place, old, new)"
        update = f"do {{ {update} }} while (!{swap}); t->changed |= old != new;"
    else:
        update += " kb_put(t, place, &new, sizeof new, 1);"
    return (
        f"{_fence(scope) * releases}{c_type(type_)} old, new, {operands}; void* place = {place}; "
        f"{update} {watch} {op.write('old') if op.opcode == 'atom' else ''}"
    )


@handles("membar", "fence")
def fence(op: Op) -> str:
    op.take("sc", "acq_rel", "acquire", "release")
    return _fence(op.need("gl", *_SCOPES).replace("gl", "gpu"))


@handles("prefetch", "prefetchu", "applypriority")
def hint(op: Op) -> str:
    op.take_prefixed("L1", "L2", *_SPACES)
    return ""


@handles("cp")
def copy_async(op: Op) -> str:
    op.need("async")
    match op.take("commit_group", "wait_group", "wait_all", "mbarrier"):
        case "commit_group":
            return "kb_copy_commit(t);"
        case "wait_group":
            return f"kb_copy_wait(t, {op.read(0, U32)});"
        case "wait_all":
            return "kb_copy_commit(t); kb_copy_wait(t, 0);"
        case "mbarrier":
            op.need("arrive")
            address = generic_address(op, op.operands[0], take_space(op))
            return (
                f"kb_copy_commit(t); kb_copy_wait(t, 0); kb_mbarrier_arrive(t, {address}, {op.site}, "
                f"{bool(op.take('noinc')):d}, 0);"
            )
    op.need("ca", "cg")
    target, source = (
        generic_address(op, op.operands[0], take_space(op)),
        generic_address(op, op.operands[1], take_space(op)),
    )
    extras = op.operands[3 : len(op.operands) - ("L2::cache_hint" in op.take_prefixed("L2::"))]
    # The runtime's buffer for one copy holds no more.
    if not isinstance(length := op.operands[2], Literal) or length.bits(U32) not in (4, 8, 16):
        raise Unsupported
    size = available = op.read(2, U32)
    if extras:
        ignores = isinstance(extras[0], Register) and extras[0].type == PRED
        available = f"{op.read(extras[0], PRED)} ? 0 : {size}" if ignores else op.read(extras[0], U32)
    return f"kb_copy_async(t, {op.site}, {target}, {source}, {size}, {available});"


@handles("mbarrier")
def memory_barrier(op: Op) -> str:
    action, space = (
        op.need("init", "inval", "arrive", "arrive_drop", "test_wait", "pending_count"),
        take_space(op),
    )
    op.take_prefixed("release", "acquire", "cta", "noComplete")
    if action == "pending_count":
        return op.write(f"{op.read(1)} & kb_ones(21)", U32)
    if action == "inval":
        return ""
    if action == "init":
        target = (
            f"kb_target(t, {generic_address(op, op.operands[0], space)}, KB_ACCESS({op.site}, 8, "
            "KB_WRITE), &v)"
        )
        return f"kb_mbarrier v = {{{op.read(1, U32)}, {op.read(1, U32)}, 0}}; kb_put(t, {target}, &v, 8, 1);"
    address = generic_address(op, op.operands[1], space)
    if action == "test_wait":
        phase = f"{op.read(2, U32)} & 1" if op.take("parity") else f"{op.read(2, U64)} >> 63"
        return op.write(f"kb_mbarrier_passed(t, {address}, {op.site}, {phase})", PRED)
    count = op.read(2, U32) if len(op.operands) > 2 else "1"
    return op.write(f"kb_mbarrier_arrive(t, {address}, {op.site}, {count}, {action == 'arrive_drop':d})")
