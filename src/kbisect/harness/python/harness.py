"""Runs a Python test. Its agent tells of a failure, so only a crash needs gdb."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kbisect.engine.interfaces import Context
from kbisect.harness.native.harness import GdbPlan, NativeHarness
from kbisect.harness.native.stops import Debuggee
from kbisect.harness.process import Run
from kbisect.harness.python import failures
from kbisect.model import Capture, Conditions, Failure, Observation, Plan, Test
from kbisect.support.errors import TooSlow

_COMPILE_ERRORS = (
    "CompileException",
    "TypingError",
    "NvvmError",
    "CompilationError",
    "UnsupportedLanguageConstruct",
    "SyntaxError",
    "IndentationError",
)


class PythonHarness(NativeHarness):
    def run(self, test: Test, conditions: Conditions, context: Context) -> Run:
        failures.require_started(run := super().run(test, conditions, context))
        failure = run.account.failure if run.account.exception in _COMPILE_ERRORS else None
        return replace(run, compile_error=failure.message if failure else None)

    def is_wrapper(self, test: Test) -> bool:
        return False

    def plans(self, run: Observation, program: Test, timeout: float) -> Iterator[Plan]:
        assert isinstance(run, Run)
        crashes = (run.status or 0) < 0 and run.status != -signal.SIGKILL
        return map(GdbPlan if crashes else Plan, failures.tests_to_catch(run))

    @contextmanager
    def stopped(
        self, plan: Plan, conditions: Conditions, context: Context, on_failure: Callable[[], object]
    ) -> Iterator[Capture]:
        if isinstance(plan, GdbPlan):
            with super().stopped(plan, conditions, context, on_failure) as caught:
                yield caught
            return
        hurried = replace(context, timeout=min(plan.seconds, context.timeout))
        run = self.run(replace(plan.test, launcher=()), conditions, hurried)
        if failure := failures.failure_of(run):
            on_failure()
        elif run.status is None:
            raise TooSlow(plan.test, context.timeout)
        yield Capture(plan, conditions, failure, run.trace, run.seconds)

    def complete(self, failure: Failure, debuggee: Debuggee) -> Failure:
        return failures.with_python_frames(failure, debuggee.output_to_the_end())
