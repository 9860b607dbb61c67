"""Writes down the test's first failure, and ends the process there."""

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from types import FrameType
from typing import NoReturn

from _kbisect import run
from _kbisect.extensions import throws
from _kbisect.operands import Compared, Operands
from _kbisect.stacks import Place, is_users, place_of, speak_for

_HELPER = re.compile(r"_*(assert|check|expect|verify|compare|require)|(all)?_?close$", re.I)
_MAX_MESSAGE = 2000
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Level = tuple[FrameType, Place]


def end_at_exception(
    error: BaseException, test_case: str | None = None, compared: Compared | None = None
) -> NoReturn:
    levels, entry = [], error.__traceback__
    while entry:
        levels.append((entry.tb_frame, place_of(entry.tb_frame.f_code, entry.tb_lasti, entry.tb_lineno)))
        entry = entry.tb_next
    name = type(error).__name__
    message = "".join(traceback.format_exception_only(type(error), error))
    throws.note(message)
    is_check = isinstance(error, AssertionError) or name in ("Failed", "GradcheckError")
    end_at(levels[::-1], "check" if is_check else "exception", message, name, test_case, compared)


def end_at(
    levels: Sequence[Level],
    kind: str,
    message: str,
    exception: str | None = None,
    test_case: str | None = None,
    compared: Compared | None = None,
) -> NoReturn:
    """`levels` are innermost first."""
    users = [(frame, place) for frame, place in levels if is_users(frame.f_code.co_filename)]
    if users and users[0] == levels[0] and _is_raise(users[0][1]):
        kind = "check"
    level = next(
        (index for index, (frame, _) in enumerate(users[:-1]) if kind != "check" or not _is_helper(frame)),
        len(users) - 1,
    )
    operands = Operands()
    speak_for([place for _, place in users])
    if users and kind == "check":
        # A value that cannot be read must not cost the failure.
        with suppress(Exception):
            operands.read(_check_at(users[0][1])[0], users[0][0], [frame for frame, _ in levels], compared)
    if users:
        operands.note_sizes(users[level][0])
    check, ordinal = _check_at(users[level][1]) if users else (None, 0)
    stack = [dict(zip(("function", "file", "line", "column"), place, strict=True)) for _, place in users]
    failure = {
        "kind": kind,
        "message": message.strip()[:_MAX_MESSAGE],
        "test_case": test_case,
        "stack": stack,
        "frame": stack[level] if stack else None,
        "expression": ast.unparse(check) if check else None,
        "ordinal": ordinal,
        "values": operands.values,
        "unreadable": operands.unreadable,
        "sizes": operands.sizes,
        "shows_all_operands": bool(operands.values) and not operands.unreadable,
        "copies": operands.copies,
    }
    run.write("failure", {"failure": failure, "exception": exception})
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
    os._exit(1)


def _is_helper(frame: FrameType) -> bool:
    return "__tracebackhide__" in frame.f_locals or bool(_HELPER.match(frame.f_code.co_name))


def _is_raise(place: Place) -> bool:
    return bool(re.search(r"(^|:)\s*raise ", linecache.getline(place[1], place[2])))


def _check_at(place: Place) -> tuple[ast.AST | None, int]:
    """The expression that decided the failure, and how many equal ones its function has above it."""
    _, file, line, _ = place
    tree = ast.parse("".join(linecache.getlines(file)))
    holders = [
        each
        for each in ast.walk(tree)
        if isinstance(each, ast.stmt) and each.lineno <= line <= (each.end_lineno or 0)
    ]
    if not holders:
        return None, 0
    check = _deciding(holders[-1], holders[-2:][0])
    scope = [tree, *(each for each in holders[:-1] if isinstance(each, _SCOPES))][-1]
    earlier = set(takewhile(lambda each: each is not check, _checks_in(scope)))
    return check, list(map(ast.dump, earlier)).count(ast.dump(check))


def _checks_in(parent: ast.AST) -> Iterator[ast.AST]:
    """In source order, without those of inner functions."""
    for child in ast.iter_child_nodes(parent):
        if isinstance(child, ast.stmt):
            yield _deciding(child, parent)
        if not isinstance(child, _SCOPES):
            yield from _checks_in(child)


def _deciding(statement: ast.stmt, parent: ast.AST) -> ast.AST:
    """For a `raise`, an exit or a print, that is the test of the `if` above."""
    gives_up = re.match(r"(raise|print|(sys\.)?exit|\w+\.fail)\b", ast.unparse(statement))
    if gives_up and isinstance(parent, ast.If):
        return parent.test
    if isinstance(statement, ast.With):
        return statement.items[0].context_expr
    parts = (getattr(statement, name, None) for name in ("test", "value", "iter"))
    return next(filter(None, parts), statement)
