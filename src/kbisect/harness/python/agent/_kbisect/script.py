"""Catches the failure of a script: an exception, a failing exit, or the line that it prints."""

import builtins
import io
import re
import sys
import threading
from types import TracebackType
from typing import Any, NoReturn

from _kbisect import run
from _kbisect.failures import end_at, end_at_exception
from _kbisect.stacks import frames_from, place_of


def attach() -> None:
    real_exit, real_print = sys.exit, print

    def fail(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, trace)
        end_at_exception(error)

    def watched_exit(status: Any = None) -> NoReturn:
        if status and threading.current_thread() is threading.main_thread():
            _end_here(status if isinstance(status, str) else f"the test exits with status {status}")
        real_exit(status)

    def watched_print(*words: object, **options: Any) -> None:
        real_print(*words, **{**options, "file": (text := io.StringIO())})
        real_print(text.getvalue(), end="", file=options.get("file"), flush=options.get("flush", False))
        if run.COMPLAINT and (found := re.search(run.COMPLAINT, text.getvalue())):
            _end_here(found[0])

    sys.excepthook, sys.exit = fail, watched_exit
    if run.COMPLAINT:
        builtins.print = watched_print


def _end_here(message: str) -> NoReturn:
    frames = frames_from(sys._getframe())
    end_at([(each, place_of(each.f_code, each.f_lasti, each.f_lineno)) for each in frames], "check", message)
