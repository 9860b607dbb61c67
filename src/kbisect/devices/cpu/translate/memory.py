"""Loads, stores, atomics and fences."""

from kbisect.code.ptx.syntax import Address, Instruction, Name, Operand, Unsupported
from kbisect.devices.cpu.translate.floats import decode, encode
from kbisect.devices.cpu.translate.op import U32, U64, Op, c_type, handles, items_of

_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
# The checker has no scope between the block's and the device's.
SCOPES = {"cta": "KB_BLOCK", "cluster": "KB_DEVICE", "gpu": "KB_DEVICE", "sys": "KB_SYSTEM"}
_VOLATILE_STORES, _SYSTEM_SCOPE = 1, 2  # kb_host_reach_flags


def take_space(op: Op) -> str:
    """Shared memory that may be another block's is "cluster"."""
    return op.take(*_SPACES).replace("shared::cluster", "cluster").partition("::")[0]


def generic_address(op: Op, operand: Operand, space: str) -> str:
    if not isinstance(operand, Address):
        raise Unsupported
    address = f"{op.read(operand.base, U64)} + {operand.offset}ll"
    # An address in a cluster counts from this block's shared memory, and may lie below that.
    if space == "cluster":
        return f"t->block->shared + (s32)({address})"
    named_shared = isinstance(operand.base, Name) and op.function.space_of(operand.base) == "shared"
    return f"t->block->shared + (u32)({address})" if space == "shared" or named_shared else address


def vector_length(op: Op) -> int:
    op.take_prefixed("L1::", "L2::")
    return int(op.take("v2", "v4", "v8")[1:] or 1)


def class_of(op: Op) -> tuple[str, str]:
    """How the race checker sees a load or store, and the fence that precedes it."""
    order, scope = op.take("weak", "volatile", "relaxed", "acquire", "release"), op.take(*SCOPES)
    bypasses = op.take("ca", "cs", "lu", "wb", "cg", "cv", "wt") in ("cg", "wt")
    op.take("nc")
    if scope:
        return "BLOCK_" if scope == "cta" else "ATOMIC_", _fence(scope) * (order == "release")
    if op.instruction in op.function.flow.signal_reads:
        return "ATOMIC_", ""
    # PTX ISA, "Cache Operators": they are only hints. But older libraries poll what a bypassing store wrote.
    return "VOLATILE_" * (order == "volatile" or (bypasses and op.opcode == "st")), ""


def _fence(scope: str) -> str:
    return f"kb_fence(t, {SCOPES[scope]}); "


def host_reach(instruction: Instruction) -> int:
    """How it could tell the host something while its kernel runs."""
    if "sys" in instruction.modifiers:
        return _SYSTEM_SCOPE
    is_volatile_store = instruction.opcode == "st" and "volatile" in instruction.modifiers
    stays_on_chip = {"shared", "shared::cta", "shared::cluster", "local"} & set(instruction.modifiers)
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
    formula = {"add": "{} + {}", "min": "kb_min({}, {})", "max": "kb_max({}, {})"}[action]
    ftz = type_.name == "f32" and space not in ("shared", "cluster")
    sums = [
        encode(formula.format(decode("old", type_, ftz, lane), decode("b", type_, ftz, lane)), type_, ftz)
        for lane in range(type_.lanes)
    ]
    new, old, b = (decode(name, type_) for name in ("new", "old", "b"))
    return (
        " | ".join(f"(u{type_.bits}){total} << {16 * lane}" for lane, total in enumerate(sums)),
        f"kb_watch(t, {op.site}, {new}, 2, {old}, {b}, 0);",
    )


@handles("atom")
def atomic(op: Op) -> str:
    space, scope, action = take_space(op), op.take(*SCOPES) or "gpu", op.need(*UPDATES)
    releases = op.take("relaxed", "acquire", "release", "acq_rel") in ("release", "acq_rel")
    op.take("noftz")
    count, (address, *values) = vector_length(op), op.operands[op.opcode == "atom" :]
    type_, (new, watch) = op.type, updated(op, action, space)
    is_used = op.function.flow.uses.is_used(op.instruction)
    kind = ("KB_BLOCK_WRITE" if scope == "cta" else "KB_ATOMIC_WRITE") + " | KB_OBSERVES" * is_used
    target = f"t, start + i * {type_.size}, KB_ACCESS({op.site}, {type_.size}, {kind})"
    # An exchange whose result goes nowhere is a store: what was there before does not matter.
    place = f"kb_target({target}, &b)" if action == "exch" and not is_used else f"kb_atomic({target})"
    update = f"memcpy(&old, place, sizeof old); new = {new};"
    if scope == "sys" and type_.bits <= 64:  # the host may be updating it too
        swap = f"__sync_bool_compare_and_swap(({c_type(type_)}*)place, old, new)"
        update = f"do {{ {update} }} while (!{swap}); t->changed |= old != new;"
    else:
        update += " kb_put(t, place, &new, sizeof new, 1);"
    swapped_in = f", c = {op.read(values[1])}" if action == "cas" else ""
    return (
        f"{_fence(scope) * releases}u64 start = {generic_address(op, address, space)}; "
        f"{c_type(type_)} v[{count}] = {{{', '.join(map(op.read, items_of(values[0])))}}}{swapped_in}; "
        f"for (u32 i = 0; i < sizeof v / sizeof *v; i++) {{ {c_type(type_)} old, new, b = v[i]; "
        f"void* place = {place}; {update} {watch} v[i] = old; }} "
        + (op.write_each([f"v[{i}]" for i in range(count)]) if op.opcode == "atom" else "")
    )


@handles("membar", "fence")
def fence(op: Op) -> str:
    op.take_prefixed("sc", "acq_rel", "acquire", "release", "mbarrier_init", "sync_restrict::", "tensormap::")
    if op.take("proxy") and op.take("async", "async::generic"):
        take_space(op)
        return "kb_proxy_fence(t); " + (_fence(scope) if (scope := op.take(*SCOPES)) else "")
    return "" if op.take("alias") else _fence(op.need("gl", *SCOPES).replace("gl", "gpu"))


@handles("prefetch", "prefetchu", "applypriority")
def hint(op: Op) -> str:
    op.take_prefixed("L1", "L2", "tensormap", *_SPACES)
    return ""


@handles("setmaxnreg", "griddepcontrol")
def without_effect(op: Op) -> str:
    """There are registers enough, and a launch starts only once those before it have ended."""
    op.take_prefixed("inc", "dec", "sync", "aligned", "launch_dependents", "wait")
    return ""


@handles("mapa")
def map_to_peer(op: Op) -> str:
    distance = f"kb_distance_to_peer(t, {op.read(2, U32)})"
    window = "" if take_space(op) else "t->block->shared + "
    return op.write(f"{window}{op.read(1)} % KB_SHARED_WINDOW + {distance}")


@handles("getctarank")
def rank_of_address(op: Op) -> str:
    address = f"t->block->shared + (s32){op.read(1)}" if take_space(op) else op.read(1)
    return op.write(f"kb_rank_holding(t, {address})", U32)
