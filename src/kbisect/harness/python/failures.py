"""How to catch a Python test's failure, and what to make of an end that the agent did not see."""

import ast
import linecache
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from kbisect.harness.output import is_verdict, last_words, matching_lines
from kbisect.harness.process import Run
from kbisect.harness.python.throws import with_native_frames
from kbisect.model import Cause, Failure, Frame, Stack, Test
from kbisect.support.errors import CannotRun

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DUMPED_FRAME = re.compile(r'^  File "(/.*\.py)", line (\d+) in (.*)$', re.M)


def tests_to_catch(run: Run) -> Iterator[Test]:
    """The quickest first."""
    test, failure = run.test, run.account.failure
    verdict = next(matching_lines(run.output, is_verdict), None)
    if failure and failure.test_case and failure.stack and test.program.is_file():
        yield replace(test, case=failure.test_case)
    elif test.is_script and verdict and not run.account.exception:
        words = re.split(r"[-+]?(?:\d[\w.+-]*|\bnan\b|\binf\b)", verdict[1][:200])
        shape = r"\S+".join(map(re.escape, words))
        yield replace(test, environment={**test.environment, "KBISECT_COMPLAINT": shape})
    yield test


def failure_of(run: Run) -> Failure | None:
    if failure := run.account.failure:
        return with_native_frames(failure, run.account.thrown)
    if stuck := next((each for each in run.trace.faults if each.cause == Cause.HANG), None):
        stack = tuple(frame for frame in stuck.accesses[-1].launch.stack() if frame.file)
        return _at(stack, "hang", "a kernel never ends")
    message = last_words(run.output) or f"the test ended with status {run.status}"
    return Failure("exit", message) if run.status else None


def with_python_frames(crash: Failure, output: str) -> Failure:
    """gdb's frames of the interpreter give way to the Python lines that they were running."""
    native = tuple(takewhile(lambda frame: not re.match("_?Py|ffi_call", frame.function), crash.stack))
    failure = _at(_dumped_stack(output), "signal", crash.message)
    return replace(failure, stack=native + failure.stack)


def _dumped_stack(output: str) -> Stack:
    """The user's frames in what Python prints as it dies of a signal."""
    dump = output.rpartition("Current thread 0x")[2].partition("\n\n")[0]
    return tuple(
        Frame(function, file, int(line))
        for file, line, function in _DUMPED_FRAME.findall(dump)
        if not re.search(r"/lib/python[\d.]+/|/python/agent/", file)
    )


def _at(stack: Stack, kind: str, message: str) -> Failure:
    if not stack:
        return Failure(kind, message)
    linecache.checkcache()
    expression, ordinal = _statement_at(stack[0].file or "", stack[0].line or 0)
    return Failure(kind, message, stack[0], expression, stack=stack, ordinal=ordinal)


def _statement_at(file: str, line: int) -> tuple[str, int]:
    """Its heading, and how many equal ones its function has above it."""
    # The test's Python may be newer than this one, and its file may have changed.
    with suppress(SyntaxError, ValueError, IndexError):
        tree = ast.parse("".join(linecache.getlines(file)))
        holders = [each for each in _statements(tree) if each.lineno <= line <= (each.end_lineno or 0)]
        scope = [tree, *(each for each in holders if isinstance(each, _FUNCTIONS))][-1]
        heading = _heading(found := holders[-1])
        above = (each for each in _statements(scope) if each.lineno < found.lineno)
        return heading, list(map(_heading, above)).count(heading)
    return linecache.getline(file, line).strip(), 0


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    return (each for each in ast.walk(node) if isinstance(each, ast.stmt))


def _heading(statement: ast.stmt) -> str:
    return ast.unparse(statement).partition("\n")[0]


def require_started(run: Run) -> None:
    """A test that lacks a package has not failed."""
    test, output = run.test, run.output
    if run.account.failure and run.account.exception == "ModuleNotFoundError":
        raise CannotRun(
            f"{test.name} cannot start under {test.interpreter[0]}: {run.account.failure.message}. "
            "Install it, or name your environment with --python."
        )
    if run.account.exception == "FixtureLookupError":
        name = re.findall(r"\('(\w+)'", run.account.failure.message if run.account.failure else "")
        raise CannotRun(f"pytest cannot start {test.title}: it has no fixture {' '.join(name[:1])}")
    if test.is_under_pytest and run.status == 4:
        errors = re.findall(r"^(?:ERROR: |E +|.*: error: )(.*)", output, re.M)
        raise CannotRun(f"pytest cannot start {test.title}: {errors[-1] if errors else last_words(output)}")
