"""Barriers, warp collectives and matrix instructions."""

import re
import zlib

from kbisect.code.ptx.syntax import Operand, Type, Unsupported, type_named
from kbisect.devices.cpu.translate.memory import UPDATES, generic_address, take_space
from kbisect.devices.cpu.translate.op import PRED, U32, U64, Op, c_type, handles, items_of
from kbisect.devices.cpu.translate.resumable import is_whole_block_barrier

_ELEMENTS = ("f16", "bf16", "tf32", "f32", "f64", "s4", "u4", "s8", "u8", "s32", "e4m3", "e5m2")
BARRIER_RESULTS = {
    "popc": "votes & 0xffff",
    "or": "(votes & 0xffff) != 0",
    "and": "(votes & 0xffff) == votes >> 16",
}
VOTE_RESULTS = {"ballot": "yes", "any": "yes != 0", "all": "yes == lanes", "uni": "!yes || yes == lanes"}


@handles("bar", "barrier")
def barrier(op: Op) -> str:
    if op.take("warp"):
        op.need("sync")
        return f"kb_collective(t, {op.site}, KB_SYNC_WARP, {op.read(0, U32)}, 0, 0);"
    if op.take("cluster"):
        op.take("aligned")
        releases = op.take("release", "acquire", "relaxed") != "relaxed"
        is_arrival = op.need("arrive", "wait") == "arrive"
        return f"kb_cluster_arrive(t, {releases:d});" if is_arrival else f"kb_cluster_wait(t, {op.site});"
    op.take("cta")
    action, aligned = op.need("sync", "arrive", "red"), bool(op.take("aligned")) or op.opcode == "bar"
    number, *count = (
        op.read(operand, U32) for operand in (op.operands[1:-1] if action == "red" else op.operands)
    )
    if is_whole_block_barrier(op.instruction):
        points = op.function.resume_points
        return (
            points.suspend(op.index, f"KB_AT_BARRIER + {op.site}")
            if points
            else f"kb_sync_block(t, {op.site});"
        )
    flags = ("KB_ALIGNED" if aligned else "0") + " | KB_ARRIVE_ONLY" * (action == "arrive")
    call = (
        f"kb_barrier(t, {op.site}, {number}, {count[0] if count else 0}, {flags}, "
        f"{op.read(-1, PRED) if action == 'red' else 0})"
    )
    if action != "red":
        return f"{call};"
    return f"u32 votes = {call}; {op.write(BARRIER_RESULTS[op.need(*BARRIER_RESULTS)])}"


def _exchange(op: Op) -> str:
    """The first arguments of a collective. The last is the same for the same instruction and qualifiers."""
    return f"t, {op.site}, KB_EXCHANGE + {zlib.crc32(op.instruction.mnemonic.encode()) >> 2}"


def _mask(op: Op) -> str:
    return op.read(-1, U32) if op.take("sync") else f"kb_converge(t, {op.site})"


@handles("activemask")
def active_mask(op: Op) -> str:
    return op.write(f"kb_converge(t, {op.site})")


@handles("elect")
def elect(op: Op) -> str:
    call = f"kb_collective({_exchange(op)}, {_mask(op)}, 0, 0)"
    return f"u32 leader = __builtin_ctz({call}->lanes); " + op.write_each(
        ["leader", "leader == t->index % 32"], U32
    )


@handles("shfl")
def shuffle(op: Op) -> str:
    mode = op.need("up", "down", "bfly", "idx").upper()
    call = f"kb_shuffle({_exchange(op)}, KB_SHUFFLE_{mode}, {', '.join(op.inputs()[:3])}, {_mask(op)})"
    return f"u64 got = {call}; " + op.write_each(["got", "got >> 32"])


@handles("vote")
def vote(op: Op) -> str:
    call = f"kb_match({_exchange(op)}, {op.read(1, PRED)}, 1, {_mask(op)})"
    return f"u64 got = {call}; u32 yes = got, lanes = got >> 32; " + op.write(
        VOTE_RESULTS[op.need(*VOTE_RESULTS)]
    )


@handles("match")
def match(op: Op) -> str:
    code = (
        f"u64 got = kb_match({_exchange(op)}, {op.read(1)}, {op.read(1)}, {_mask(op)}); u32 same = got, "
        "all = same == got >> 32; "
    )
    return code + op.write_each(
        ["same"] if op.need("any", "all") == "any" else ["all ? same : 0", "all"], U32
    )


@handles("redux", floats=False)
def reduce(op: Op) -> str:
    word, update = c_type(op.type), UPDATES[op.need("add", "min", "max", "and", "or", "xor")]
    return (
        f"{word} old = {op.read(1)}; const kb_exchange* all = kb_collective({_exchange(op)}, "
        f"{_mask(op)}, (u32[]){{old}}, 1); "
        f"KB_EACH_LANE(lane, all->lanes & ~(1u << t->index % 32)) {{ {word} b = all->words[lane][0]; "
        f"old = {update}; }} {op.write('old')}"
    )


@handles("ldmatrix", "stmatrix", "movmatrix")
def move_matrices(op: Op) -> str:
    for modifier in ("sync", "aligned", "m8n8"):
        op.need(modifier)
    if op.opcode == "movmatrix":
        op.need("trans")
        return op.write(f"kb_transpose_matrix({_exchange(op)}, {op.read(1, U32)})", U32)
    loads, count = op.opcode == "ldmatrix", int(op.need("x1", "x2", "x4")[1])
    address = generic_address(op, op.operands[loads], take_space(op))
    arguments = f"t, {op.site}, {address}, {count}, {bool(op.take('trans')):d}, d"
    if not loads:
        return (
            f"u32 d[4] = {{{', '.join(words_of(op, op.operands[1], U32))}}}; kb_store_matrices({arguments});"
        )
    return f"u32 d[4]; kb_load_matrices({arguments}); " + op.write_each(
        [f"d[{i}]" for i in range(count)], U32
    )


def shape_of(op: Op) -> dict[str, int]:
    op.need("sync")
    op.take("aligned")
    shape = next(
        (
            found
            for modifier in op.instruction.modifiers
            if (found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier))
        ),
        None,
    )
    if not shape or any(type_.name not in _ELEMENTS for type_ in op.types):
        raise Unsupported
    op.take(shape[0])
    return dict(zip("mnk", map(int, shape.groups()), strict=True))


def words_of(op: Op, fragment: Operand, type_: Type) -> list[str]:
    if type_.bits == 64:
        return [f"{op.read(item, U64)} >> {shift}" for item in items_of(fragment) for shift in (0, 32)]
    return [op.read(item, U32) for item in items_of(fragment)]


def write_fragment(op: Op, type_: Type) -> str:
    if type_.bits == 64:
        return op.write_each([f"(u64)d[{i + 1}] << 32 | d[{i}]" for i in range(0, 16, 2)], U64)
    return op.write_each([f"d[{i}]" for i in range(16)], U32)


def _product(op: Op, helper: str, shape: dict[str, int], types: list[Type]) -> str:
    op.take("rn")
    d_type, a_type, b_type, c_type_ = types
    # A lane can offer eight words of each.
    if len(words_of(op, op.operands[1], a_type)) > 8:
        raise Unsupported
    a, b, c = (
        ", ".join(words_of(op, op.operands[n], type_))
        for n, type_ in ((1, a_type), (2, b_type), (3, c_type_))
    )
    fields = [
        *map(str, shape.values()),
        *(f"KB_{type_.name.upper()}" for type_ in types),
        f"{bool(op.take('satfinite')):d}",
    ]
    call = (
        f"{helper}(t, {op.site}, (kb_product){{{', '.join(fields)}}}, (u32[16]){{{a}, [8] = {b}}}, "
        f"(u32[]){{{c}}}, d);"
    )
    return f"u32 d[16] = {{0}}; {call} {write_fragment(op, d_type)}"


@handles("mma")
def multiply_matrices(op: Op) -> str:
    shape = shape_of(op)
    # Volta's m8n8k4 on halves computes four products at once, in another layout.
    if (op.need("row", "col"), op.need("row", "col")) != ("row", "col") or (
        shape["k"] == 4 and op.types[1].name == "f16"
    ):
        raise Unsupported
    return _product(op, "kb_mma", shape, op.types)


@handles("wmma")
def warp_matrix(op: Op) -> str:
    action, shape, layout = op.need("load", "store", "mma"), shape_of(op), op.need("row", "col")
    if any(type_.bits < 8 for type_ in op.types):
        raise Unsupported
    if action == "mma":
        op.need("row", "col")
        halves = [type_named("f16")] * 2
        return _product(
            op, "kb_wmma", shape, op.types if len(op.types) == 4 else [op.types[0], *halves, op.types[1]]
        )
    rows, columns = (
        shape[side] for side in {"a": "mk", "b": "kn", "c": "mn", "d": "mn"}[op.need("a", "b", "c", "d")]
    )
    stores = action == "store"
    address, fragment = op.operands[:2] if stores else op.operands[1::-1]
    stride = op.read(2, U32) if len(op.operands) > 2 else columns if layout == "row" else rows
    words = words_of(op, fragment, op.type)
    place = (
        f"{generic_address(op, address, take_space(op))}, {stride}, {rows}, {columns}, {layout == 'row':d}"
    )
    code = (
        f"u32 d[16] = {{{', '.join(words) if stores else 0}}}; kb_wmma_move(t, {op.site}, {place}, "
        f"{op.type.size}, d, {len(words)}, {stores:d});"
    )
    return code if stores else f"{code} {write_fragment(op, op.type)}"
