"""Turns a kernel, with its calls inlined, into steps. What has none gives up, if a lane gets there."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kbisect.code.ptx.syntax import Group, Name, Unsupported
from kbisect.devices.cpu.lanes import accesses, collectives, matrices
from kbisect.devices.cpu.lanes.ir import Action, Code, Constant, Guard, Step
from kbisect.devices.cpu.lanes.op import LaneOp
from kbisect.devices.cpu.lanes.scope import Kernel, Scope
from kbisect.devices.cpu.translate import conversions, floats, integers
from kbisect.devices.cpu.translate.control import POLL_COST
from kbisect.devices.cpu.translate.function import FunctionWriter
from kbisect.devices.cpu.translate.kernel import Translation
from kbisect.devices.cpu.translate.op import HANDLERS, U32

_MOST_STEPS = 100_000  # after which no more calls are inlined
_PURE = {
    opcode
    for (opcode, _), handler in HANDLERS.items()
    if handler.__module__ in (conversions.__name__, floats.__name__, integers.__name__)
}
# A fence orders only what a flag then passes on, and here a flag is a conflict.
_WITHOUT_EFFECT = (
    "membar",
    "fence",
    "prefetch",
    "prefetchu",
    "applypriority",
    "setmaxnreg",
    "griddepcontrol",
)

Lowerer = Callable[[LaneOp], None]
_HEED_THEIR_GUARD: dict[str, Lowerer] = {
    **dict.fromkeys(_PURE, LaneOp.compute),
    **dict.fromkeys(_WITHOUT_EFFECT, lambda _: None),
    **dict.fromkeys(("ld", "ldu"), accesses.load),
    **dict.fromkeys(("atom", "red"), accesses.atomic),
    "st": accesses.store,
    "cp": accesses.copy_async,
}
_ARE_JUMPED_OVER: dict[str, Lowerer] = {
    **dict.fromkeys(("bar", "barrier"), collectives.barrier),
    "activemask": collectives.active_mask,
    "shfl": collectives.shuffle,
    "vote": collectives.vote,
    "match": collectives.match,
    "redux": collectives.reduce,
    "ldmatrix": matrices.load_matrices,
    "mma": matrices.multiply,
    "wmma": matrices.warp_matrix,
}


def lower(translation: Translation) -> Code:
    kernel = Kernel(translation, {site.instruction: number for number, site in enumerate(translation.sites)})
    _Inlining(Scope(kernel, translation.writers[translation.function]), ()).lower()
    kernel.code.steps.append(Step(Action.EXIT))
    return kernel.code


@dataclass
class _Inlining:
    scope: Scope
    callers: tuple[FunctionWriter, ...]
    labels: dict[int, Step] = field(default_factory=dict)  # by the instruction that follows

    def lower(self) -> None:
        scope, function = self.scope, self.scope.function
        code, blocks = function.body.instructions, function.flow.blocks_in_order()
        unset = set(function.flow.live_around(0)) if code else set()
        for register in sorted(function.body.registers, key=lambda each: each.name):
            if register.name in unset and register.type.bits <= 64:
                scope.assign(scope.register(register), "0")
        for place, block in enumerate(blocks):
            scope.emit(self._label(block.start))
            for index in block:
                self._instruction(LaneOp(scope, index))
            last, following = (
                code[block[-1]],
                blocks[place + 1].start if place + 1 < len(blocks) else len(code),
            )
            if block.stop != following and (last.guard or last.opcode not in ("bra", "ret", "exit")):
                scope.emit(Step(Action.JUMP, target=self._label(block.stop)))
        scope.emit(self._label(len(code)))

    def _label(self, index: int) -> Step:
        return self.labels.setdefault(index, Step(Action.LABEL))

    def _instruction(self, op: LaneOp) -> None:
        kernel, end = self.scope.kernel, Step(Action.LABEL)
        is_jumped_over = op.guard and op.opcode not in (*_HEED_THEIR_GUARD, "bra", "ret", "exit")
        if op.guard and is_jumped_over:
            self.scope.emit(
                Step(Action.JUMP, guard=Guard(op.guard.predicate, not op.guard.negated), target=end)
            )
        try:
            # Of the asynchronous instructions, only cp.async has steps.
            is_async = op.opcode in ("st", "red") and op.take("async")
            if is_async or kernel.sites.get(op.instruction) in kernel.translation.unsupported:
                raise Unsupported
            (_HEED_THEIR_GUARD.get(op.opcode) or _ARE_JUMPED_OVER.get(op.opcode) or self._control)(op)
        except Unsupported as why:
            reason = str(why) or f"it has the instruction {op.instruction.mnemonic}"
            self.scope.emit(Step(Action.GIVE_UP, guard=op.guard, reason=reason))
        if is_jumped_over:
            self.scope.emit(end)

    def _control(self, op: LaneOp) -> None:
        scope, body = self.scope, op.function.body
        loop = op.function.flow.loop_closed_by(op.index)
        fuel = (POLL_COST if loop.polls else 1) if loop else 0
        match op.opcode, op.operands:
            case "bra", (Name(label),):
                scope.emit(
                    Step(Action.JUMP, guard=op.guard, target=self._label(body.labels[label]), fuel=fuel)
                )
            case "brx", (choice, Name(table)):
                for number, label in enumerate(body.jump_tables[table]):
                    guard = Guard(
                        scope.compute(8, "a0 == a1", scope.exactly(choice, U32), Constant(32, number))
                    )
                    scope.emit(
                        Step(Action.JUMP, guard=guard, target=self._label(body.labels[label]), fuel=fuel)
                    )
                raise Unsupported("it traps")
            case "ret", _ if self.callers:
                scope.emit(Step(Action.JUMP, guard=op.guard, target=self._label(len(body.instructions))))
            case "ret" | "exit", _:
                scope.emit(Step(Action.EXIT, guard=op.guard))
            case "call", _:
                self._call(op)
            case _:
                raise Unsupported

    def _call(self, op: LaneOp) -> None:
        scope, callers = self.scope, (*self.callers, op.function)
        name = next(each for each in op.operands if not isinstance(each, Group))
        if not isinstance(name, Name):
            raise Unsupported("it calls through a pointer")
        if not (function := op.function.kernel.program.function(op.function.source.module, name.name)):
            raise Unsupported(f"it calls {name.name}")
        callee = scope.kernel.translation.writers[function]
        if callee in callers or len(scope.kernel.code.steps) > _MOST_STEPS or len(callers) > 64:
            raise Unsupported("its calls go too deep")
        given = [item for each in op.operands if isinstance(each, Group) for item in each.items]
        places = [scope.place_of(each) for each in given if isinstance(each, Name)]
        names = [each.name for each in (*function.results, *function.parameters)]
        if len(names) != len(places):
            raise Unsupported
        _Inlining(Scope(scope.kernel, callee, dict(zip(names, places, strict=True))), callers).lower()
