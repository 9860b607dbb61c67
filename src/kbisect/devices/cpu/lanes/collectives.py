"""Barriers and warp collectives. The lanes meet in one step, and a routine then passes their values."""

from kbisect.code.ptx.syntax import Literal, Unsupported
from kbisect.devices.cpu.lanes.ir import Action, Constant, Input, Step, Value
from kbisect.devices.cpu.lanes.op import LaneOp
from kbisect.devices.cpu.translate.memory import UPDATES
from kbisect.devices.cpu.translate.op import PRED, U32, c_type
from kbisect.devices.cpu.translate.warp import BARRIER_RESULTS, VOTE_RESULTS

EVERY_LANE = Constant(32, 0xFFFFFFFF)


def barrier(op: LaneOp) -> None:
    scope = op.scope
    if op.take("warp"):
        scope.emit(Step(Action.SYNC, (), (scope.exactly(op.operands[0], U32),)))
        return
    reduces = op.need("sync", "red") == "red"
    number, *count = op.operands[1:-1] if reduces else op.operands
    if count or not isinstance(number, Literal):
        raise Unsupported("a barrier is for a part of the block")
    if not reduces:
        scope.emit(Step(Action.BARRIER))
        return
    scope.emit(Step(Action.BARRIER, (votes := Value(32),), (scope.exactly(op.operands[-1], PRED),)))
    op.finish("", f"u32 votes = {op.name_of(votes)}; {op.write(BARRIER_RESULTS[op.need(*BARRIER_RESULTS)])}")


def active_mask(op: LaneOp) -> None:
    op.scope.kernel.code.depends_on_order = True
    op.scope.emit(Step(Action.CONVERGE, (), (EVERY_LANE,)))
    op.finish("", op.write("active"))


def _meet(op: LaneOp) -> str:
    """Returns the C for the lanes that take part with this one."""
    op.need("sync")
    mask: Input = op.scope.exactly(op.operands[-1], U32)
    op.scope.emit(Step(Action.EXCHANGE, (), (mask,)))
    return f"({op.name_of(mask)} & active)"


def shuffle(op: LaneOp) -> None:
    lanes, mode = _meet(op), op.need("up", "down", "bfly", "idx").upper()
    op.finish(
        "u32 offered[32], taken[32]; s32 sources[32];",
        f"offered[lane] = {op.read(1)}; "
        f"sources[lane] = kb_shuffle_source(KB_SHUFFLE_{mode}, lane, {op.read(2)}, {op.read(3)}); "
        f"taken[lane] = sources[lane] < 0 ? lane : sources[lane]; stop = ~{lanes} >> taken[lane] & 1;",
        "kb_take_from_lanes(offered, taken);",
        op.write_each(["taken[lane]", "sources[lane] >= 0"]),
    )


def vote(op: LaneOp) -> None:
    lanes = _meet(op)
    op.finish(
        "u32 votes = 0;",
        f"votes |= (u32)({op.read(1, PRED)} != 0) << lane;",  # a lane that takes no part holds anything
        "",
        f"u32 lanes = {lanes}, yes = votes & lanes; {op.write(VOTE_RESULTS[op.need(*VOTE_RESULTS)])}",
    )


def match(op: LaneOp) -> None:
    lanes = _meet(op)
    results = ["same"] if op.need("any", "all") == "any" else ["all ? same : 0", "all"]
    op.finish(
        f"{c_type(op.type)} offered[32];",
        f"offered[lane] = {op.read(1)};",
        "",
        "u32 same = 0; KB_EVERY_LANE(other) same |= (u32)(offered[other] == offered[lane]) << other; "
        f"same &= {lanes}; u32 all = same == {lanes}; {op.write_each(results, U32)}",
    )


def reduce(op: LaneOp) -> None:
    lanes, word = _meet(op), c_type(op.type)
    update = UPDATES[op.need("add", "min", "max", "and", "or", "xor")]
    op.finish(
        f"{word} offered[32], old = 0; u32 reduced = 0;",
        f"offered[lane] = {op.read(1)};",
        "",
        f"if ((active >> lane & 1) && reduced != {lanes}) {{ reduced = {lanes}; old = offered[lane]; "
        f"KB_EACH_LANE(other, reduced & ~(1u << lane)) {{ {word} b = offered[other]; old = {update}; }} }} "
        + op.write("old"),
    )
