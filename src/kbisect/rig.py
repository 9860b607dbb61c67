"""Makes one run of a test on this machine: plainly, to learn whether it fails, or under gdb, to learn how."""

import errno
import math
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from kbisect.code.symbols import plain_name
from kbisect.code.toolkit import Toolkit
from kbisect.device import Conditions, Device, Session, Trace
from kbisect.harness.log import Log, Output, collecting
from kbisect.harness.native import capture
from kbisect.harness.native.frameworks import Framework, framework_of
from kbisect.harness.native.stops import Traps, debugging
from kbisect.harness.output import is_verdict, matching_lines
from kbisect.harness.python import failures as python
from kbisect.harness.python.account import AGENT, agent_environment, read_account
from kbisect.model import Cause, Failure, Test
from kbisect.support import children, tools
from kbisect.support.errors import CannotRun

DEBUGGER_SLOWDOWN = 3  # an unoptimised test under gdb gets this many time-outs
_PINNED_TIME = 1_700_000_000
_EXEC = ("/bin/sh", "-c", 'exec "$0" "$@"')  # env would take a path with = in it for a setting


class TooSlow(CannotRun):
    """Its arguments are the test, and the seconds that it had."""

    def __str__(self) -> str:
        test, seconds = self.args
        return (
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
    seconds: float = 0
    printed: Output = field(default_factory=Output)  # `output`, and where in all of it each part stood

    @cached_property
    def failed(self) -> bool:
        if self.status != 0:
            return True
        if self.test.interpreter and not self.test.is_script:
            return False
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
    crashes: bool = False  # only then does a Python test need gdb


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


@dataclass(frozen=True)
class Rig:
    """It can be pickled, and so sent to a cluster's node or to the ranks of a job."""

    device: Device
    toolkit: Toolkit
    timeout: float
    scratch: Path  # which those can reach

    def run(self, test: Test, conditions: Conditions) -> Run:
        with self._attended(test, conditions) as (session, environment, log):
            command = test.command
            if test.launcher:
                # A launcher need not pass its environment on, and is not to run on the device itself.
                ours = (f"{name}={value}" for name, value in environment.items() - os.environ.items())
                command, environment = (
                    [*test.launcher, "env", *ours, *(_EXEC if "=" in command[0] else ()), *command],
                    {**os.environ, **test.environment},
                )
            start = time.monotonic()
            with _started(command, test.directory, environment, log) as process:
                while process.poll() is None and time.monotonic() - session.overhead < start + self.timeout:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
                status, seconds = process.returncode, time.monotonic() - start
            trace, printed = replace(session.trace(), account=read_account(session.folder)), log.read()
        text = printed.text
        if trace.waits_for_host:
            return self.run(test, replace(conditions, schedule="deferred"))
        if test.interpreter:
            python.require_started(test, _accepted(trace), status, text)
        return Run(test, conditions, status, text, _accepted(trace), seconds, printed)

    def debug(self, plan: Plan, conditions: Conditions) -> Capture:
        with self.stopped(plan, conditions, lambda: None) as caught:
            return caught

    @contextmanager
    def stopped(
        self, plan: Plan, conditions: Conditions, on_failure: Callable[[], object]
    ) -> Iterator[Capture]:
        """Holds one process at its failure or its end. `on_failure` is called before anything is read."""
        test, framework = plan.test, plan.framework
        if test.interpreter and not plan.crashes:
            caught = self._as_python_tells(plan, conditions)
            if caught.failure:
                on_failure()
            yield caught
            return
        command = [*test.command, *(framework.break_arguments if framework else ())]
        with (
            self._attended(test, conditions) as (session, environment, log),
            debugging(
                command, test.directory, environment, session, log, plan.traps, bool(test.launcher)
            ) as debuggee,
        ):
            start = time.monotonic()
            stop = debuggee.advance(min(plan.seconds, self.timeout * DEBUGGER_SLOWDOWN))
            seconds = time.monotonic() - start - session.overhead
            if stop.reason == "timeout":
                if (
                    not (stuck := capture.stands_still(debuggee, stop, self.toolkit))
                    or session.trace().is_busy
                ):
                    raise TooSlow(test, self.timeout)
                stop = stuck
            output = debuggee.output
            reading = framework.first_failure(output) if framework else None
            if (stop.reason, stop.detail) == ("exit", "0") and not reading:
                yield Capture(plan, conditions, None, _accepted(session.trace()))
                return
            on_failure()
            trace = _accepted(session.trace())
            launching = {
                (frame.file, plain_name(frame.function))
                for stack in {each.stack for each in trace.launches}
                for frame in stack()
            }
            failure = capture.describe(debuggee, stop, reading, self.toolkit, launching)
            if test.interpreter:
                failure = python.with_python_frames(failure, debuggee.output_to_the_end())
            if any(each.cause == Cause.HANG for each in trace.faults):
                failure = replace(failure, kind="hang", message="a kernel never ends")
            was_caught = (
                reading.threw
                if reading
                else capture.is_in_handler(failure) or (failure.kind == "exit" and not output.strip())
            )
            yield Capture(
                plan, conditions, failure, trace, debuggee.exceptions_thrown if was_caught else 0, seconds
            )

    def _as_python_tells(self, plan: Plan, conditions: Conditions) -> Capture:
        rig = replace(self, timeout=min(plan.seconds, self.timeout))
        run = rig.run(replace(plan.test, launcher=()), conditions)
        failure = python.failure_of(run.trace, run.status, run.output)
        if run.status is None and not failure:
            raise TooSlow(plan.test, self.timeout)
        return Capture(plan, conditions, failure, run.trace, seconds=run.seconds)

    @contextmanager
    def _attended(self, test: Test, conditions: Conditions) -> Iterator[tuple[Session, dict[str, str], Log]]:
        with self.device.attend(conditions) as session, collecting() as log:
            layers = (
                session.environment,
                agent_environment(session.folder),
                _line_buffering(),
                test.environment,
                os.environ,
            )
            environment = {name: value for layer in layers[::-1] for name, value in layer.items()}
            environment["LD_PRELOAD"] = " ".join(
                dict.fromkeys(word for layer in layers for word in layer.get("LD_PRELOAD", "").split())
            )
            if "PYTHONPATH" in test.environment:
                environment["PYTHONPATH"] = os.pathsep.join((str(AGENT), test.environment["PYTHONPATH"]))
            if test.is_script:
                environment |= {"KBISECT_SCRIPT": "1", "PYTHONFAULTHANDLER": "1"}
            environment |= {
                "CUDA_LAUNCH_BLOCKING": f"{conditions.blocking:d}",
                "KBISECT_TIME": str(_PINNED_TIME + conditions.seed % 10**8),
            }
            yield session, environment, log


@contextmanager
def _started(
    command: list[str], directory: Path, environment: dict[str, str], log: Log
) -> Iterator[subprocess.Popen[bytes]]:
    with ExitStack() as stack:
        try:
            process = stack.enter_context(children.running(command, directory, environment, log.path))
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                why = "it is no program for this machine, and has no #! line"
            elif error.errno == errno.ENOENT and directory.is_dir() and Path(command[0]).is_file():
                why = (
                    "its interpreter is missing. If it is a script, check its #! line, and for CRLF line ends"
                )
            else:
                why = str(error)
            raise CannotRun(f"{command[0]} cannot be started: {why}") from None
        yield process


def _accepted(trace: Trace) -> Trace:
    if trace.refusal:
        raise CannotRun(f"the CPU device cannot run this test: {trace.refusal}")
    return trace
