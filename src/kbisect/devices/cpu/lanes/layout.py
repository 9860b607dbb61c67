"""Gives each value its place in a warp's registers. What is the same in every block goes in a prologue."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kbisect.devices import messages
from kbisect.devices.cpu.lanes.intervals import barriers_before_reading
from kbisect.devices.cpu.lanes.ir import Action, Code, Constant, Input, Step, Value

_FIRST_SLOT = 64  # 0 means none, and the runtime looks one lane back
_WAITS = (Action.CONVERGE, Action.EXCHANGE, Action.SYNC, Action.BARRIER)


class Layout:
    def __init__(self, code: Code) -> None:
        self.routines: dict[str, int] = {}
        self._code, self._end = code, _FIRST_SLOT
        self._slots: dict[Input, int] = {}
        self._free: dict[int, list[int]] = defaultdict(list)  # by width
        targets = {step.target for step in code.steps}
        prologue, steps = _hoisted(
            [each for each in code.steps if each.action != Action.LABEL or each in targets]
        )
        self._last_uses = _short_lived(prologue, steps)
        self._before_reading = barriers_before_reading(steps)
        self._numbers = dict(_numbered_labels(steps))
        self._prologue = [self._message(step) for step in prologue]
        self._steps = [self._message(step) for step in steps if step.action != Action.LABEL]

    def message(self, routines: list[messages.Routine]) -> messages.WarpForm:
        return messages.WarpForm(
            routines=routines,
            constants=[
                messages.WarpConstant(slot, each.bits // 8, each.number)
                for each, slot in self._slots.items()
                if isinstance(each, Constant)
            ],
            prologue=self._prologue,
            steps=self._steps,
            register_bytes=self._end,
            local_variables=[messages.Extent(*each) for each in self._code.local_variables],
            depends_on_order=self._code.depends_on_order,
        )

    def _slot(self, value: Input) -> int:
        if value not in self._slots:
            if value in self._last_uses and self._free[value.bits]:
                self._slots[value] = self._free[value.bits].pop()
            else:
                self._slots[value] = self._end
                self._end += max(4 * value.bits, 64)
        return self._slots[value]

    def _message(self, step: Step) -> messages.WarpStep:
        kept = (each for each in step.results if step.guard or each not in self._last_uses)
        message = messages.WarpStep(
            action=step.action,
            operands=[self._slot(each) for each in (*step.results, *step.inputs)],
            kept=[messages.Extent(self._slot(each), each.bits // 8) for each in kept if step.routine],
            guard=self._slot(step.guard.predicate) if step.guard else 0,
            is_negated=bool(step.guard and step.guard.negated),
            routine=self.routines.setdefault(step.routine, len(self.routines)) if step.routine else None,
            target=self._numbers[step.target] if step.target else 0,
            fuel=step.fuel,
            reason=step.reason,
            only_reads_follow=step in self._before_reading,
            access=step.access,
        )
        for value in dict.fromkeys(_values(step)):
            if self._last_uses.get(value) is step:
                self._free[value.bits].append(self._slots[value])
        return message


def _values(step: Step) -> Iterator[Value]:
    every = (*step.inputs, *([step.guard.predicate] if step.guard else []), *step.results)
    return (each for each in every if isinstance(each, Value))


def _hoisted(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """The prologue, and the rest. A register that may be read unset is set twice, so it stays."""
    settings = Counter(result for step in steps for result in step.results)
    steady: set[Value] = set()
    prologue, rest = [], []
    for step in steps:
        has_steady_inputs = all(isinstance(each, Constant) or each in steady for each in step.inputs)
        if (
            step.is_steady
            and not step.guard
            and has_steady_inputs
            and all(settings[each] == 1 for each in step.results)
        ):
            steady.update(step.results)
            prologue.append(step)
        else:
            rest.append(step)
    return prologue, rest


def _short_lived(prologue: list[Step], steps: list[Step]) -> dict[Input, Step]:
    """The last uses of the values that live only while no other lanes of the warp can run.

    These share their places, and a step may overwrite the lanes that take no part in it.
    """
    stretches: dict[Value, int] = {value: -1 for step in prologue for value in step.results}
    last_uses: dict[Input, Step] = {}
    stretch, lasting = 0, set()
    for step in steps:
        stretch += step.action in (Action.LABEL, *_WAITS)
        for value in _values(step):
            is_read_first = value not in stretches and (value not in step.results or value in step.inputs)
            if stretches.setdefault(value, stretch) != stretch or is_read_first:
                lasting.add(value)
            last_uses[value] = step
        stretch += step.action in (Action.JUMP, *_WAITS)
    return {value: step for value, step in last_uses.items() if value not in lasting}


def _numbered_labels(steps: list[Step]) -> Iterator[tuple[Step, int]]:
    number = 0
    for step in steps:
        if step.action == Action.LABEL:
            yield step, number
        else:
            number += 1
