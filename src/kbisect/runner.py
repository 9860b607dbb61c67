"""Runs a test on a device: plainly, to learn whether it fails, and under gdb, to learn how."""

import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from kbisect import children, tools
from kbisect.debugger import capture
from kbisect.debugger.frameworks import Framework, framework_of
from kbisect.debugger.output import (
    is_complaint,
    is_verdict,
    last_words,
    looks_like,
    matching_lines,
    read_output,
)
from kbisect.debugger.stops import Traps, debugging
from kbisect.device import Conditions, Device, Session, Trace
from kbisect.errors import CannotRun
from kbisect.model import Cause, Failure, Test
from kbisect.project.toolkit import Toolkit
from kbisect.symbols import plain_name

_DEBUGGER_SLOWDOWN = 3  # an unoptimised test under gdb gets this many time-outs
_PINNED_TIME = 1_700_000_000


class TooSlow(CannotRun):
    def __init__(self, test: Test, seconds: float) -> None:
        super().__init__(
            f"{test.name} was still making progress after {seconds:g} s. Raise --timeout, "
            "or run a smaller case."
        )


@dataclass(frozen=True)
class Run:
    test: Test
    conditions: Conditions
    status: int | None  # None if time ran out; negative for a signal
    output: str
    trace: Trace

    @property
    def failed(self) -> bool:
        if self.status != 0:
            return True
        if framework := framework_of(self.output):
            return (
                framework.first_failure(self.output) is not None
                and "All tests passed" not in self.output
                and "failed as expected" not in self.output
            )
        return any(matching_lines(self.output, is_verdict))


@dataclass(frozen=True)
class Plan:
    """How to catch a failure under gdb. Experiments use it again."""

    test: Test
    framework: Framework | None = None
    traps: Traps = field(default_factory=Traps)
    seconds: float = math.inf


@dataclass(frozen=True)
class Capture:
    plan: Plan
    conditions: Conditions
    failure: Failure | None
    trace: Trace  # up to the failure
    exceptions_thrown: int = 0
    seconds: float = 0


@cache
def _line_buffering() -> dict[str, str]:
    """So that each line is written by the code that prints it, and not at the exit."""
    listing = tools.output_of(["env", "-i", tools.require("stdbuf"), "-oL", tools.require("env")])
    return dict(line.split("=", 1) for line in listing.splitlines())


class Runner:
    def __init__(
        self,
        device: Device,
        toolkit: Toolkit,
        timeout: float,
        debuggable: Callable[[Test, Conditions], Iterator[Test]],
    ) -> None:
        """`debuggable` gives the programs that can stand for a test under gdb, the most telling first."""
        self.device, self.toolkit, self._timeout, self._debuggable = device, toolkit, timeout, debuggable

    def run(self, test: Test, conditions: Conditions) -> Run:
        with self._attended(test, conditions) as (session, environment, log), log.open("wb") as output:
            command = [str(test.program), *test.arguments]
            with (
                subprocess.Popen(
                    command,
                    cwd=test.directory,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                ) as process,
                children.tracked(process.pid),
            ):
                deadline = time.monotonic() + self._timeout
                try:
                    while process.poll() is None and time.monotonic() - session.overhead < deadline:
                        with suppress(subprocess.TimeoutExpired):
                            process.wait(0.2)
                    status = process.returncode
                finally:
                    children.kill_group(process.pid)
            trace, text = session.trace(), read_output(log)
        if trace.waits_for_host:
            return self.run(test, replace(conditions, schedule="deferred"))
        return Run(test, conditions, status, text, _accepted(trace))

    def capture(self, run: Run) -> Capture:
        """Catches the failure of a run, with blocking launches unless it needs them to overlap."""
        placeless = None
        for test in self._debuggable(run.test, run.conditions):
            for conditions in (replace(run.conditions, blocking=True), run.conditions):
                for plan in _plans(run, test, self._timeout):
                    caught = self.debug(plan, conditions)
                    if caught.failure and caught.failure.frame:
                        return caught
                    placeless = placeless or (caught if caught.failure else None)
                if placeless:
                    break
        if run.status is None and not placeless:
            raise TooSlow(run.test, self._timeout)
        failure = Failure("exit", last_words(run.output) or f"the test ended with status {run.status}")
        return placeless or Capture(Plan(run.test), run.conditions, failure, run.trace)

    def debug(self, plan: Plan, conditions: Conditions) -> Capture:
        caught = self._debug_once(plan, conditions)
        if not caught.failure or not caught.exceptions_thrown:
            return caught
        # The stack that threw is gone by the time of the report, but the exception's number is known.
        at_throw = self._debug_once(replace(plan, traps=Traps(throw=caught.exceptions_thrown)), conditions)
        if not at_throw.failure or not at_throw.failure.frame:
            return caught
        return replace(
            at_throw,
            plan=plan,
            failure=replace(
                at_throw.failure, message=caught.failure.message, test_case=caught.failure.test_case
            ),
        )

    def _debug_once(self, plan: Plan, conditions: Conditions) -> Capture:
        test, framework = plan.test, plan.framework
        command = [str(test.program), *test.arguments, *(framework.break_arguments if framework else ())]
        with (
            self._attended(test, conditions) as (session, environment, log),
            debugging(command, test.directory, environment, session, log, plan.traps) as debuggee,
        ):
            start = time.monotonic()
            stop = debuggee.advance(min(plan.seconds, self._timeout * _DEBUGGER_SLOWDOWN))
            seconds = time.monotonic() - start - session.overhead
            if stop.reason == "timeout":
                if not (stuck := capture.stands_still(debuggee, stop, self.toolkit)):
                    raise TooSlow(test, self._timeout)
                stop = stuck
            trace, output = _accepted(session.trace()), debuggee.output
            reading = framework.first_failure(output) if framework else None
            if (stop.reason, stop.detail) == ("exit", "0") and not reading:
                return Capture(plan, conditions, None, trace)
            launching = {
                (frame.file, plain_name(frame.function))
                for stack in {each.stack for each in trace.launches}
                for frame in stack()
            }
            failure = capture.describe(debuggee, stop, reading, self.toolkit, launching)
            if any(each.cause == Cause.HANG for each in trace.faults):
                failure = replace(failure, kind="hang", message="a kernel never ends")
            was_caught = (
                reading.threw
                if reading
                else capture.is_in_handler(failure) or (failure.kind == "exit" and not output.strip())
            )
            return Capture(
                plan, conditions, failure, trace, debuggee.exceptions_thrown if was_caught else 0, seconds
            )

    @contextmanager
    def _attended(self, test: Test, conditions: Conditions) -> Iterator[tuple[Session, dict[str, str], Path]]:
        with (
            self.device.attend(conditions) as session,
            tempfile.TemporaryDirectory(prefix="kbisect-") as folder,
        ):
            layers = (session.environment, _line_buffering(), test.environment, os.environ)
            environment = {name: value for layer in layers[::-1] for name, value in layer.items()}
            environment["LD_PRELOAD"] = " ".join(
                dict.fromkeys(word for layer in layers for word in layer.get("LD_PRELOAD", "").split())
            )
            environment |= {
                "CUDA_LAUNCH_BLOCKING": f"{conditions.blocking:d}",
                "KBISECT_TIME": str(_PINNED_TIME + conditions.seed % 10**8),
            }
            yield session, environment, Path(folder) / "output"


def _accepted(trace: Trace) -> Trace:
    if trace.refusal:
        raise CannotRun(f"the CPU device cannot run this test: {trace.refusal}")
    return trace


def _plans(run: Run, test: Test, timeout: float) -> Iterator[Plan]:
    seconds = timeout if run.status is None else math.inf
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
        if first := next(matching_lines(run.output, predicate), None):
            yield Plan(test, traps=Traps(predicate, first[0] * 3 // 4 - 4096), seconds=seconds)
            return
