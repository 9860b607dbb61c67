"""Tensor-core instructions, for a whole warp. Fragments lie in the lanes as in the scalar form."""

from collections.abc import Iterator

from kbisect.code.ptx.syntax import Operand, Type, Unsupported, type_named
from kbisect.devices.cpu.lanes.accesses import address_of, site_of
from kbisect.devices.cpu.lanes.collectives import EVERY_LANE
from kbisect.devices.cpu.lanes.ir import Action, Constant, Guard, Input, Step, Value
from kbisect.devices.cpu.lanes.op import LaneOp
from kbisect.devices.cpu.translate.memory import take_space
from kbisect.devices.cpu.translate.op import U32, items_of
from kbisect.devices.cpu.translate.warp import shape_of, words_of, write_fragment
from kbisect.devices.messages import WarpAccess

_NEEDS_EVERY_LANE = "if (~active) return 1; "
_MOST_BYTES = 16  # of one access


def _meet(op: LaneOp) -> None:
    op.scope.emit(Step(Action.SYNC, (), (EVERY_LANE,)))


def load_matrices(op: LaneOp) -> None:
    count, scope = int(op.need("x1", "x2", "x4")[1]), op.scope
    base, offset, is_shared = address_of(op, op.operands[1], take_space(op))
    row = tuple(Value(32) for _ in range(4))
    _meet(op)
    has_row = Guard(scope.compute(8, "lane < a0", Constant(32, 8 * count)))
    scope.emit(
        Step(Action.LOAD, row, (base,), has_row, access=WarpAccess(site_of(op), 4, 4, 0, offset, is_shared))
    )
    _meet(op)
    is_transposed = bool(op.take("trans"))
    words = [f"kb_matrix_word(rows + {8 * i}, lane, {is_transposed:d})" for i in range(count)]
    op.finish(
        _NEEDS_EVERY_LANE + "u32 rows[32][KB_EXCHANGE_WORDS];",
        " ".join(f"rows[lane][{i}] = {op.name_of(word)};" for i, word in enumerate(row)),
        "",
        op.write_each(words, U32),
    )


def multiply(op: LaneOp) -> None:
    _product(op, shape_of(op), op.types)


def warp_matrix(op: LaneOp) -> None:
    action, shape = op.need("load", "store", "mma"), shape_of(op)
    if action == "mma":
        halves = [type_named("f16")] * 2
        _product(op, shape, op.types if len(op.types) == 4 else [op.types[0], *halves, op.types[1]])
    else:
        _move(op, shape, stores=action == "store")


def _product(op: LaneOp, shape: dict[str, int], types: list[Type]) -> None:
    _meet(op)
    offers = (
        f"{name}[lane][{index}] = {word};"
        for name, operand, type_ in zip("abc", op.operands[1:], types[1:], strict=False)
        for index, word in enumerate(words_of(op, operand, type_))
    )
    fields = [
        *map(str, shape.values()),
        *(f"KB_{each.name.upper()}" for each in types),
        f"{bool(op.take('satfinite')):d}",
    ]
    op.finish(
        _NEEDS_EVERY_LANE + "kb_fragments a, b, c, sums;",
        " ".join(offers),
        f"kb_multiply((kb_product){{{', '.join(fields)}}}, {op.opcode == 'wmma':d}, a, b, c, sums);",
        f"const u32* d = sums[lane]; {write_fragment(op, types[0])}",
    )


def _move(op: LaneOp, shape: dict[str, int], stores: bool) -> None:
    """Each lane holds a run of the row-major elements, which it moves in as few accesses as it can."""
    by_rows, size, scope = op.need("row", "col") == "row", op.type.size, op.scope
    rows, columns = (shape[side] for side in {"a": "mk", "b": "kn"}.get(op.need("a", "b", "c", "d"), "mn"))
    address, fragment = op.operands[:2] if stores else op.operands[1::-1]
    base, offset, is_shared = address_of(op, address, take_space(op))
    stride = (
        scope.exactly(op.operands[2], U32)
        if len(op.operands) > 2
        else Constant(32, columns if by_rows else rows)
    )
    held = rows * columns // 32 * size
    piece = min(held, _MOST_BYTES) if by_rows else size
    width = min(piece, max(size, 4))
    values = (
        _stored(op, fragment, width, held) if stores else [Value(8 * width) for _ in range(held // width)]
    )
    _meet(op)
    for start in range(0, held, piece):
        element = f"(lane * {held // size} + a2)"
        major, minor = (f"{element} / {columns}", f"{element} % {columns}")[:: 1 if by_rows else -1]
        at = scope.compute(
            base.bits,
            f"a0 + {size} * ((u64)({major}) * a1 + {minor})",
            base,
            stride,
            Constant(32, start // size),
        )
        part = values[start // width : (start + piece) // width]
        access = WarpAccess(site_of(op), width, len(part), int(stores), offset, is_shared)
        if stores:
            scope.emit(Step(Action.STORE, (), (at, *part), access=access, may_write_shared=True))
        else:
            scope.emit(
                Step(
                    Action.LOAD, tuple(each for each in part if isinstance(each, Value)), (at,), access=access
                )
            )
    _meet(op)
    if not stores:
        words = list(_words([op.name_of(each) for each in values], width))
        op.finish("", f"u32 d[] = {{{', '.join((words * 16)[:16])}}}; {write_fragment(op, op.type)}")


def _words(values: list[str], width: int) -> Iterator[str]:
    if width == 8:
        yield from (f"{value} >> {shift}" for value in values for shift in (0, 32))
        return
    for first in range(0, len(values), count := 4 // width):
        parts = enumerate(values[first : first + count])
        yield " | ".join(f"(u32){value} << {8 * width * place}" for place, value in parts)


def _stored(op: LaneOp, fragment: Operand, width: int, held: int) -> list[Input]:
    word = op.type if op.type.bits == 64 else U32
    if len(items_of(fragment)) * word.size != held:
        raise Unsupported
    words = [op.scope.exactly(each, word) for each in items_of(fragment)]
    if width == word.size:
        return words
    shifts = range(0, word.bits, 8 * width)
    return [op.scope.compute(8 * width, f"a0 >> {shift}", each) for each in words for shift in shifts]
