"""Turns a stopped test into a Failure."""

import re
from collections.abc import Iterator

from kbisect.code import source
from kbisect.code.source import text_of
from kbisect.code.symbols import plain_name
from kbisect.code.toolkit import Toolkit
from kbisect.harness.frameworks import Reading
from kbisect.harness.native.check import Check, Functions, check_at, failing_level, is_helper, is_users
from kbisect.harness.native.mi import GdbError
from kbisect.harness.native.stops import Debuggee, Stop
from kbisect.harness.native.values import Scope, parse_value
from kbisect.harness.output import first_complaint, last_words
from kbisect.model import Failure, Stack, Value

_SIGNALS = {
    "SIGSEGV": "a bad memory access",
    "SIGBUS": "a bad memory access",
    "SIGFPE": "an integer division by zero",
    "SIGKILL": "a kill, as when memory runs out",
}
_SAMPLES, _SAMPLE_SECONDS = 4, 0.25


def describe(
    debuggee: Debuggee, stop: Stop, reading: Reading | None, toolkit: Toolkit, launching: Functions
) -> Failure:
    """`launching` names the functions that have given the device work."""
    stack = debuggee.stack(stop)
    kind, test_case = _kind(stop, stack, reading), reading.test_case if reading else None
    message = _message(kind, stop, debuggee.output, reading)
    if (level := failing_level(stack, toolkit, launching)) is None:
        if stop.reason == "exit" and not reading:  # it went on after its failures, of which the first counts
            message = first_complaint(debuggee.output) or message
        named = tuple(each for each in stack if each.function != "??")
        return Failure("exit" if kind == "check" else kind, message, stack=named, test_case=test_case)
    scope = Scope(debuggee.gdb, stop.thread, level, stack[level])
    inner = [each for each in range(level) if is_users(stack[each], toolkit)]
    check = check_at(stack[level], plain_name(stack[inner[-1]].function) if inner else "")
    found: list[tuple[str, Value | GdbError | None]] = []
    for each in inner:
        if is_helper(stack[each], launching):
            helper = Scope(debuggee.gdb, stop.thread, each, stack[each])
            found += [*helper.arguments(), *_operands(helper, check_at(stack[each]))]
    own = list(_operands(scope, check))
    found += [*own, *scope.macro_locals(), *_printed(message, reading)]
    values: dict[str, Value] = {}
    for name, value in found:
        if value is not None and not isinstance(value, GdbError):
            values.setdefault(name, value)
    unreadable = {
        name: str(value) for name, value in found if isinstance(value, GdbError) and name not in values
    }
    return Failure(
        "check" if kind == "exception" and _thrown_by_user(stack, toolkit) else kind,
        message,
        stack=tuple(frame for frame in stack if is_users(frame, toolkit)),
        test_case=test_case,
        frame=stack[level],
        expression=check.expression,
        ordinal=check.ordinal,
        values=values,
        unreadable=unreadable,
        sizes=scope.sizes(),
        thread=debuggee.system_thread(stop),
        shows_all_operands=bool(own) and all(name in values for name, _ in own),
    )


def is_in_handler(failure: Failure) -> bool:
    return any(check_at(frame).in_handler for frame in failure.stack)


def stands_still(debuggee: Debuggee, stop: Stop, toolkit: Toolkit) -> Stop | None:
    """Where a test that ran out of time is stuck, if its variables and its output no longer change."""
    states = []
    for _ in range(_SAMPLES):
        if (stop := debuggee.advance(_SAMPLE_SECONDS)).reason != "timeout":
            return None
        users = [each for each in enumerate(debuggee.stack(stop)) if is_users(each[1], toolkit)]
        states.append((debuggee.log.size, [Scope(debuggee.gdb, stop.thread, *each).state for each in users]))
    return stop if states[0][1] and states.count(states[0]) == len(states) else None


def _kind(stop: Stop, stack: Stack, reading: Reading | None) -> str:
    functions = {frame.function for frame in stack}
    if stop.reason == "timeout":
        return "hang"
    if stop.reason == "throw" or "__cxa_throw" in functions:
        return "exception"
    is_heap_damage = any(
        re.match(r"(__GI___libc_|c)?(free|malloc|malloc_printerr|realloc)$|__stack_chk_fail", name)
        for name in functions
    )
    is_crash = stop.detail not in ("SIGABRT", "SIGTRAP") or is_heap_damage
    return "signal" if stop.reason == "signal" and is_crash and not reading else "check"


def _thrown_by_user(stack: Stack, toolkit: Toolkit) -> bool:
    """The user's own `throw` is a check. One from the standard library is a bug in the caller."""
    level = next((level for level, frame in enumerate(stack) if frame.function == "__cxa_throw"), -1)
    thrower = stack[level + 1]
    return (
        is_users(thrower, toolkit)
        or not (thrower.file or re.match(r"(std|__gnu_cxx)::|operator new|\?\?|__cxa", thrower.function))
        or source.is_generated(thrower)
    )


def _message(kind: str, stop: Stop, output: str, reading: Reading | None) -> str:
    if reading:
        return reading.message
    if kind == "hang":
        return "the test stopped making progress"
    if kind == "signal":
        meaning = f": {_SIGNALS[stop.detail]}" if stop.detail in _SIGNALS else ""
        return f"the test was ended by {stop.detail}{meaning}"
    if stop.reason == "print":
        return stop.detail
    return last_words(output) or f"the test ended with {stop.reason} {stop.detail}"


def _operands(scope: Scope, check: Check) -> Iterator[tuple[str, Value | GdbError | None]]:
    return ((" ".join(text_of(node).split()), scope.operand(node)) for node in check.operands)


def _printed(message: str, reading: Reading | None) -> Iterator[tuple[str, Value | None]]:
    printed = dict(reading.values) if reading else {}
    if glog := re.search(r"Check failed: (.+) [<>=!]=? (.+) \((\S+) vs\. (\S+)\)", message):
        printed |= {glog[1]: glog[3], glog[2]: glog[4]}
    return (
        (name, parse_value(text))
        for name, text in printed.items()
        if parse_value(name) is None or name.isidentifier()
    )
