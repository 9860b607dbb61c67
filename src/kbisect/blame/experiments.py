"""Reruns a failing test with one thing changed, and no rebuild."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from kbisect.blame import dataflow
from kbisect.model import Failure, Hazard, Launch, Value
from kbisect.rig import Capture
from kbisect.runner import Runner
from kbisect.support.errors import CannotRun

_NOISE = 1e-5  # reordered float atomics move a value by less than this
_MAX_DOWNLOADS = 6
_GRACE_SECONDS, _SLOWDOWN = 20, 5


class Effect(Enum):
    NONE = auto()
    MOVES = auto()  # the check passes, or fails with other values
    HIDES = auto()  # another check fails first, which tells nothing


class Lab:
    def __init__(
        self, runner: Runner, control: Capture, known: Sequence[Hazard], is_mid_repair: bool
    ) -> None:
        """`known` are the hazards of whole runs. The control's trace ends at the failure."""
        self.known, self.is_mid_repair = known, is_mid_repair
        assert control.failure
        self._runner, self.control, self.failure, self.trace = runner, control, control.failure, control.trace
        # A changed run can go astray, or get past the failure into a much longer test.
        self._plan = replace(control.plan, seconds=_GRACE_SECONDS + _SLOWDOWN * control.seconds)
        self._results: dict[str, Capture | None] = {}

    def run(self, **changes: Any) -> Capture | None:
        """Nothing if the run gave no result."""
        if (key := repr(changes)) not in self._results:
            known = {each.kernel.definition for each in self.trace.launches if each.kernel}
            for field in changes.keys() & {"kernel_schedules", "kernel_arithmetic"}:
                changes[field] = {d: v for n, v in changes[field].items() for d in known if d.name == n}
            try:
                self._results[key] = self._runner.debug(
                    self._plan, replace(self.control.conditions, checking=False, **changes)
                )
            except CannotRun:
                self._results[key] = None
        return self._results[key]

    def effect(self, **changes: Any) -> Effect:
        if not (result := self.run(**changes)):
            return Effect.HIDES
        if not result.failure:
            return Effect.MOVES
        if result.failure.identity != self.failure.identity:
            is_later = (result.trace.reach, result.failure.line) > (self.trace.reach, self.failure.line)
            return Effect.MOVES if is_later else Effect.HIDES
        return Effect.NONE if _same_values(result.failure, self.failure) else Effect.MOVES

    def told(self, **changes: Any) -> str:
        """What the experiment did to the check."""
        result = self.run(**changes)
        if not result or not result.failure or result.failure.identity != self.failure.identity:
            return "the check passes"
        before, after = self.failure.values, result.failure.values
        moved = [
            f"{name} moves from {before[name]} to {after[name]}"
            for name in before
            if name in after and not _is_close(before[name], after[name])
        ]
        return moved[0] if moved else "the check fails at another place"

    @cached_property
    def is_repeatable(self) -> bool:
        return self.effect() is Effect.NONE

    @cached_property
    def nearby(self) -> list[Launch]:
        return dataflow.in_failing_function(self.trace.launches, self.failure)

    @cached_property
    def reachable(self) -> list[Launch]:
        """The failing function's work and all that feeds it."""
        return dataflow.upstream(self.trace.launches, self.nearby)

    @cached_property
    def _spoiled(self) -> list[tuple[Launch, Effect]]:
        downloads = [launch for launch in self.nearby if launch.kind == "download" and launch.reads]
        return [(launch, self.effect(disturbed_copy=launch.number)) for launch in downloads[-_MAX_DOWNLOADS:]]

    @property
    def is_sighted(self) -> bool:
        """Would wrong data show as other values? If not, "no effect" proves nothing."""
        has_values = any(
            type(value) is not bool and not is_tolerance(name) for name, value in self.failure.values.items()
        )
        return (
            has_values
            and self.is_repeatable
            and (not self._spoiled or any(effect is Effect.MOVES for _, effect in self._spoiled))
        )

    @cached_property
    def checked_downloads(self) -> list[Launch] | None:
        """The copies to the host that the check depends on, found by spoiling each; None if unknown."""
        if not self.is_repeatable or not (effects := self._spoiled):
            return None
        if moving := [launch for launch, effect in effects if effect is Effect.MOVES]:
            return moving
        is_certain = len(effects) < _MAX_DOWNLOADS and self.failure.shows_all_operands
        if is_certain and all(effect is Effect.NONE for _, effect in effects):
            return []
        return [launch for launch, effect in effects if effect is Effect.NONE and not is_certain] or None

    @cached_property
    def feeding(self) -> list[Launch]:
        """The work behind the checked data."""
        return (
            dataflow.upstream(self.trace.launches, self.checked_downloads)
            if self.checked_downloads
            else self.reachable
        )


def is_tolerance(name: str) -> bool:
    return bool(re.search(r"tol|eps|thresh|delta|margin|prec|bound|limit|abs_error$", name, re.I))


def kernel_names(launches: Sequence[Launch]) -> list[str]:
    return list(dict.fromkeys(launch.name for launch in launches if launch.kernel))


def _same_values(first: Failure, second: Failure) -> bool:
    def same(one: Mapping[str, Value], other: Mapping[str, Value]) -> bool:
        return all(_is_close(one[name], other[name]) for name in one.keys() & other.keys())

    # Other integers in scope can be clock readings, so only the indices of the compared elements count.
    return same(first.values, second.values) and same(first.indices, second.indices)


def _is_close(first: Value, second: Value) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_NOISE) or (math.isnan(first) and math.isnan(second))
    return first == second
