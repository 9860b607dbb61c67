"""Runs tests wherever the device is, as often as it takes to catch a failure."""

import math
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from kbisect.cluster import Site
from kbisect.device import Conditions
from kbisect.harness.native.frameworks import framework_of
from kbisect.harness.native.stops import Traps
from kbisect.harness.native.wrapper import is_script, programs_behind
from kbisect.harness.output import is_complaint, is_verdict, last_words, looks_like, matching_lines
from kbisect.harness.python.failures import tests_to_catch
from kbisect.harness.ranks import debug_ranks
from kbisect.model import Failure, Test
from kbisect.rig import Capture, Plan, Rig, Run, TooSlow

_MAX_LEEWAY = 64 << 10  # bytes of output; gdb stops at every write of them


@dataclass(frozen=True)
class Runner:
    rig: Rig
    site: Site
    twin_of: Callable[[Test], Test | None]  # a build of the test that shows more under gdb

    def run(self, test: Test, conditions: Conditions) -> Run:
        return self.site.call(partial(self.rig.run, test, conditions))

    def repeat(self, test: Test, conditions: Conditions, count: int) -> Generator[Run, None, None]:
        """Close it to call off the runs that are not needed."""
        return self.site.repeat(partial(self.rig.run, test, conditions), count)

    def capture(self, run: Run, options: Sequence[Conditions] = (), attempts: int = 1) -> Capture:
        """Catches the failure of a run: by default with blocking launches, unless it needs overlap."""
        placeless = None
        for test in self._debuggable(run, attempts):
            for conditions in options or (replace(run.conditions, blocking=True), run.conditions):
                for plan in _plans(run, test, self.rig.timeout):
                    caught = self.debug(plan, conditions, attempts)
                    if caught.failure and caught.failure.frame:
                        return caught
                    placeless = placeless or (caught if caught.failure else None)
                if placeless:
                    break
        if run.status is None and not placeless:
            raise TooSlow(run.test, self.rig.timeout)
        failure = Failure("exit", last_words(run.output) or f"the test ended with status {run.status}")
        return placeless or Capture(Plan(run.test), run.conditions, failure, run.trace)

    def debug(self, plan: Plan, conditions: Conditions, attempts: int = 1) -> Capture:
        caught = self._until_it_stops(plan, conditions, attempts)
        if not caught.failure or not caught.exceptions_thrown:
            return caught
        # The stack that threw is gone by the time of the report, but the exception's number is known.
        at_throw = self._until_it_stops(
            replace(plan, traps=Traps(throw=caught.exceptions_thrown)), conditions, attempts
        )
        if not at_throw.failure or not at_throw.failure.frame:
            return caught
        failure = replace(
            at_throw.failure, message=caught.failure.message, test_case=caught.failure.test_case
        )
        return replace(at_throw, plan=plan, failure=failure)

    def _until_it_stops(self, plan: Plan, conditions: Conditions, attempts: int) -> Capture:
        task = partial(debug_ranks if plan.test.launcher else Rig.debug, self.rig, plan, conditions)
        with closing(self.site.repeat(task, attempts)) as captures:
            for caught in captures:
                if caught.failure:
                    break
        return caught

    def _debuggable(self, run: Run, attempts: int) -> Iterator[Test]:
        """The programs that can stand for the test under gdb, the most telling first."""

        def fails(program: Test) -> bool:
            with closing(self.repeat(program, run.conditions, attempts)) as runs:
                return any(each.failed for each in runs)

        if run.test.interpreter:
            yield from tests_to_catch(run.test, run.trace, run.output)
            return
        program: Test | None = run.test
        if is_script(run.test.program):
            start = partial(self.rig.run, conditions=run.conditions)
            program = next(filter(fails, self.site.call(partial(programs_behind, run.test, start))), None)
        if program:
            yield from filter(None, (self.twin_of(program), program))


def _plans(run: Run, test: Test, timeout: float) -> Iterator[Plan]:
    seconds = timeout if run.status is None else math.inf
    if test.interpreter:
        yield Plan(test, crashes=(run.status or 0) < 0 and run.status != -signal.SIGKILL)
        return
    if framework := framework_of(run.output):
        if (reading := framework.first_failure(run.output)) and reading.test_case:
            yield Plan(
                replace(test, arguments=test.arguments + framework.only(reading.test_case)),
                framework,
                seconds=seconds,
            )
        yield Plan(test, framework, seconds=seconds)
        return
    # A test that declares failures and goes on has its first at the first complaint.
    if not any(matching_lines(run.output, is_verdict)):
        yield Plan(test, seconds=seconds)
    for predicate in (is_complaint, looks_like(last_words(run.output))):
        if (before := run.printed.bytes_before(predicate)) is not None:
            # Another run may print a little less.
            unwatched = before - min(before // 4, _MAX_LEEWAY) - 4096
            yield Plan(test, traps=Traps(predicate, unwatched), seconds=seconds)
            return
