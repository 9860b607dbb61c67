"""Loads, stores, atomics and asynchronous copies, for a whole warp."""

from kbisect.code.ptx.syntax import Address, Literal, Name, Operand, Register, Type, Unsupported
from kbisect.devices.cpu.lanes.ir import Action, Constant, Input, Step, Value
from kbisect.devices.cpu.lanes.op import LaneOp
from kbisect.devices.cpu.lanes.routines import update_routine
from kbisect.devices.cpu.translate.memory import UPDATES, class_of, take_space, updated, vector_length
from kbisect.devices.cpu.translate.op import PRED, U32, U64, c_type, items_of
from kbisect.devices.messages import WarpAccess

_KINDS = {"": 0, "VOLATILE_": 2, "ATOMIC_": 4, "BLOCK_": 6}  # of kb_access_kind, which adds 1 for a write
_OBSERVES = 8  # KB_OBSERVES, which here marks an access that reads and writes
_COMMUTATIVE = ("add", "and", "or", "xor", "min", "max")


def address_of(op: LaneOp, operand: Operand, space: str) -> tuple[Input, int, bool]:
    """The base, the offset, and whether they count from the start of shared memory."""
    if not isinstance(operand, Address) or space == "cluster":
        raise Unsupported
    is_named_shared = isinstance(operand.base, Name) and op.function.space_of(operand.base) == "shared"
    is_shared = space == "shared" or is_named_shared
    return op.scope.exactly(operand.base, U32 if is_shared else U64), operand.offset % (1 << 64), is_shared


def site_of(op: LaneOp) -> int:
    """A call's arguments have none, and any will do for them."""
    return op.scope.kernel.sites.get(op.instruction, len(op.scope.kernel.sites))


def _element(op: LaneOp) -> Type:
    if not 8 <= op.type.bits <= 64:
        raise Unsupported
    return op.type


def load(op: LaneOp) -> None:
    space, count, (kind, _), type_ = take_space(op), vector_length(op), class_of(op), _element(op)
    scope, source = op.scope, op.operands[1]
    targets = [
        scope.register(each) if isinstance(each, Register) else Value(8) for each in items_of(op.operands[0])
    ]
    if len(targets) != count:
        raise Unsupported
    match source:
        case Address(Name() as name, offset) if (start := scope.parameter_offset(name)) is not None:
            formula = f"*({c_type(type_)}*)kb_storage(t->grid->parameters + *a0s)"
            for index, target in enumerate(targets):
                scope.assign(
                    target, formula, Constant(16, start + offset + index * type_.size), guard=op.guard
                )
            return
    base, offset, is_shared = address_of(op, source, space)
    loaded = tuple(each if each.bits == type_.bits else Value(type_.bits) for each in targets)
    access = WarpAccess(site_of(op), type_.size, count, _KINDS[kind], offset, is_shared)
    scope.emit(Step(Action.LOAD, loaded, (base,), op.guard, access=access))
    for target, value in zip(targets, loaded, strict=True):
        if target is not value:
            scope.assign(target, f"({c_type(type_)})a0", value, guard=op.guard)


def store(op: LaneOp) -> None:
    space, count, (kind, _), type_ = take_space(op), vector_length(op), class_of(op), _element(op)
    base, offset, is_shared = address_of(op, op.operands[0], space)
    if len(values := [op.scope.exactly(each, type_) for each in items_of(op.operands[1])]) != count:
        raise Unsupported
    holds_floats = type_.name in ("f32", "f64") and space not in ("local", "param")
    access = WarpAccess(site_of(op), type_.size, count, _KINDS[kind] + 1, offset, is_shared, holds_floats)
    op.scope.emit(
        Step(
            Action.STORE,
            (),
            (base, *values),
            op.guard,
            access=access,
            may_write_shared=is_shared or not space,
        )
    )


def atomic(op: LaneOp) -> None:
    if op.function.flow.uses.is_used(op.instruction):
        raise Unsupported("it uses the result of an atomic")
    space, action, type_ = take_space(op), op.need(*UPDATES), _element(op)
    address, value, *more = op.operands[op.opcode == "atom" :]
    if more or action == "exch":
        raise Unsupported
    base, offset, is_shared = address_of(op, address, space)
    code, kind = op.scope.kernel.code, _KINDS["BLOCK_" if op.take("cta") else "ATOMIC_"] + 1 + _OBSERVES
    code.updates.add(f"{action}.{type_.bits if action == 'add' else type_.name}")
    code.depends_on_order |= type_.is_float or action not in _COMMUTATIVE or len(code.updates) > 1
    new, watch = updated(op, action, space)
    routine = update_routine(type_.bits, f"{c_type(type_)} old = bits, b = value, new = {new}; {watch}")
    access = WarpAccess(site_of(op), type_.size, 1, kind, offset, is_shared)
    inputs = (base, op.scope.exactly(value, type_))
    op.scope.emit(
        Step(
            Action.UPDATE,
            (),
            inputs,
            op.guard,
            routine,
            access=access,
            may_write_shared=is_shared or not space,
        )
    )


def copy_async(op: LaneOp) -> None:
    scope, action = op.scope, op.take("commit_group", "wait_group", "wait_all", "mbarrier")
    if action == "mbarrier" or op.take("bulk"):
        raise Unsupported
    if action in ("commit_group", "wait_all"):
        scope.emit(Step(Action.COMMIT, guard=op.guard))
    if action in ("wait_group", "wait_all"):
        groups_left = scope.exactly(op.operands[0] if op.operands else Literal("0"), U32)
        scope.emit(Step(Action.AWAIT, (), (groups_left,), op.guard, may_write_shared=True))
    if not action:
        _start_copy(op)


def _start_copy(op: LaneOp) -> None:
    scope, size = op.scope, op.scope.exactly(op.operands[2], U32)
    target, offset, is_shared = address_of(op, op.operands[0], take_space(op))
    source, source_offset, _ = address_of(op, op.operands[1], take_space(op))
    if not is_shared or not isinstance(size, Constant):
        raise Unsupported
    available: Input = size
    for extra in op.operands[3 : len(op.operands) - ("L2::cache_hint" in op.instruction.modifiers)]:
        if isinstance(extra, Register) and extra.type == PRED:
            available = scope.compute(32, "a0 ? 0 : a1", scope.exactly(extra, PRED), size)
        else:
            available = scope.exactly(extra, U32)
    source = scope.compute(64, "a0 + a1", source, Constant(64, source_offset))
    access = WarpAccess(site_of(op), 4, size.number // 4, _KINDS[""] + 1, offset, is_shared)
    scope.emit(
        Step(Action.COPY, (), (target, source, available), op.guard, access=access, may_write_shared=True)
    )
