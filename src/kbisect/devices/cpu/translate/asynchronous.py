"""mbarriers, and the copies and stores that go on beside their thread."""

from kbisect.code.ptx.syntax import Address, Literal, Operand, Register, Unsupported
from kbisect.devices.cpu.translate.memory import (
    SCOPES,
    atomic,
    generic_address,
    store,
    take_space,
    vector_length,
)
from kbisect.devices.cpu.translate.op import PRED, U32, U64, Op, c_type, handles, items_of

_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
_TENSOR_FIELDS = ("global_address", "rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode")
_TENSOR_ARRAYS = ("box_dim", "global_dim", "global_stride", "element_stride")


@handles("mbarrier")
def memory_barrier(op: Op) -> str:
    arrivals, tests = ("arrive", "arrive_drop"), ("test_wait", "try_wait")
    action = op.need("init", "inval", "pending_count", *arrivals, *tests, "expect_tx", "complete_tx")
    space, is_relaxed = take_space(op), op.take("release", "acquire", "relaxed") == "relaxed"
    op.take_prefixed("noComplete", *SCOPES)
    if action == "pending_count":
        return op.write(f"{op.read(1)} & kb_ones(21)", U32)
    if action == "inval":
        return ""
    at = [isinstance(each, Address) for each in op.operands].index(True)
    arguments = f"t, {op.site}, {generic_address(op, op.operands[at], space)}"
    number = op.read(at + 1, U32) if len(op.operands) > at + 1 else "1"
    if action == "init":
        return f"kb_mbarrier_init({arguments}, {number});"
    if action in tests:
        parity = f"{number} & 1" if op.take("parity") else f"{op.read(2, U64)} >> 63"
        return op.write(f"kb_mbarrier_test({arguments}, {parity})", PRED)
    if action not in arrivals:
        return f"kb_mbarrier_expect({arguments}, {'-' * (action == 'complete_tx')}{number});"
    counts = f"1, {number}" if op.take("expect_tx") else f"{number}, 0"
    flags = "0" + " | KB_DROPS" * (action == "arrive_drop") + " | KB_RELAXED" * is_relaxed
    call = f"kb_mbarrier_arrive({arguments}, {counts}, {flags})"
    return op.write(call) if at else f"{call};"


@handles("cp")
def copy(op: Op) -> str:
    op.need("async")
    if op.take("bulk"):
        return _bulk(op)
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
            return f"kb_copies_arrive(t, {op.site}, {address}, {bool(op.take('noinc')):d});"
    op.need("ca", "cg")
    target, source = (generic_address(op, each, take_space(op)) for each in op.operands[:2])
    extras = _without_hint(op)[3:]
    # The runtime's buffer for one copy holds no more.
    if not isinstance(length := op.operands[2], Literal) or length.bits(U32) not in (4, 8, 16):
        raise Unsupported
    size = available = op.read(2, U32)
    if extras:
        ignores = isinstance(extras[0], Register) and extras[0].type == PRED
        available = f"{op.read(extras[0], PRED)} ? 0 : {size}" if ignores else op.read(extras[0], U32)
    return f"kb_copy_async(t, {op.site}, {target}, {source}, {size}, {available});"


def _without_hint(op: Op) -> tuple[Operand, ...]:
    return op.operands[: len(op.operands) - ("L2::cache_hint" in op.take_prefixed("L2::"))]


def _bulk(op: Op) -> str:
    match op.take("commit_group", "wait_group", "prefetch"):
        case "commit_group":
            return "kb_bulk_commit(t);"
        case "wait_group":
            return f"kb_bulk_wait(t, {op.read(0, U32)}, {bool(op.take('read')):d});"
        case "prefetch":
            op.take_prefixed("tensor", "L2", "global", "tile", *"12345")
            return ""
    is_tensor, spaces, operands = op.take("tensor"), (take_space(op), take_space(op)), _without_hint(op)
    target, source = (generic_address(op, *each) for each in zip(operands, spaces, strict=False))
    delivery = _delivery(op, operands[2 if is_tensor else 3 :])
    if not is_tensor:
        size = op.read(2, U32)
        return f"kb_copy_bulk(t, {op.site}, {delivery}, {target}, {source}, {size}, {_element(op)});"
    op.take("tile")
    rank, loads = int(op.need("1d", "2d", "3d", "4d", "5d")[0]), spaces[1] == "global"
    if not isinstance(tensor := operands[loads], Address) or len(tensor.coordinates) != rank:
        raise Unsupported
    corner = f"(s32[]){{{', '.join(op.read(each, U32) for each in tensor.coordinates)}}}"
    tensor_map, shared = (source, target) if loads else (target, source)
    return f"kb_copy_tensor(t, {op.site}, {delivery}, {tensor_map}, {corner}, {rank}, {shared});"


def _delivery(op: Op, operands: tuple[Operand, ...]) -> str:
    """The operands start with the mbarrier, if there is one."""
    op.take("reduce"), op.take("noftz")
    has_mbarrier = op.need("bulk_group", "mbarrier::complete_tx::bytes") != "bulk_group"
    is_generic = op.opcode != "cp" and "shared::cluster" not in op.instruction.modifiers
    mbarrier = generic_address(op, operands[0], "" if is_generic else "cluster") if has_mbarrier else "0"
    blocks = f"(u16){op.read(operands[-1], U32)}" if op.take("multicast::cluster") else "0"
    reduction = f"KB_{action.upper()}, kb_reduce" if (action := op.take(*_REDUCTIONS)) else "KB_REPLACE, 0"
    return f"(kb_delivery){{{mbarrier}, {blocks}, {reduction}}}"


def _element(op: Op) -> str:
    type_ = op.type if op.types else U32
    return f"KB_TENSOR_{f'u{type_.bits}' if type_.kind == 'b' else type_.name}".upper()


@handles("st", "red")
def store_or_reduce(op: Op) -> str:
    if not op.take("async"):
        return store(op) if op.opcode == "st" else atomic(op)
    op.take_prefixed("weak", "relaxed", "cluster")
    target, count = generic_address(op, op.operands[0], take_space(op)), vector_length(op)
    values = ", ".join(map(op.read, items_of(op.operands[1])))
    delivery = _delivery(op, op.operands[2:])
    return (
        f"{c_type(op.type)} v[{count}] = {{{values}}}; "
        f"kb_store_async(t, {op.site}, {delivery}, {target}, v, sizeof v, {_element(op)});"
    )


@handles("tensormap")
def tensor_map(op: Op) -> str:
    if op.need("replace", "cp_fenceproxy") == "cp_fenceproxy":
        return _publish_tensor_map(op)
    op.need("tile"), op.need("b1024")
    start, field = (
        generic_address(op, op.operands[0], take_space(op)),
        op.need(*_TENSOR_FIELDS, *_TENSOR_ARRAYS),
    )
    value = op.read(-1)
    # Before CUDA 12.5 a stride was given without its last four bits.
    if field == "global_stride" and op.function.source.module.version < (8, 5):
        value += " << 4"
    member = f"((kb_tensor_map*)0)->{field}" + (f"[{op.read(1, U32)}]" if field in _TENSOR_ARRAYS else "")
    target = f"kb_target(t, {start} + (u64)&{member}, KB_ACCESS({op.site}, sizeof v, KB_WRITE), &v)"
    return f"typeof({member}) v = {value}; kb_put(t, {target}, &v, sizeof v, 1);"


def _publish_tensor_map(op: Op) -> str:
    """Each lane of the warp copies one word."""
    target, source = (
        f"{generic_address(op, each, take_space(op))} + t->index % 32 * 4" for each in op.operands[:2]
    )
    op.take_prefixed("tensormap::", "release", "sync", "aligned")
    meet = f"kb_collective(t, {op.site}, KB_MATRIX, -1u, 0, 0);"
    return (
        f"{meet} u32 v; memcpy(&v, kb_source(t, {source}, KB_ACCESS({op.site}, 4, KB_READ)), 4); "
        f"kb_put(t, kb_target(t, {target}, KB_ACCESS({op.site}, 4, KB_WRITE), &v), &v, 4, 1); "
        f"{meet} kb_fence(t, {SCOPES[op.need(*SCOPES)]});"
    )
