"""The part of a Python process's native call chain that is the user's own."""

import re
from itertools import groupby

from kbisect.code import source
from kbisect.model import Frame, Stack

_INSTALLED = re.compile(r"-packages/|^/usr/(local/)?(include|lib|cuda)|/include/c\+\+/")
_FOREIGN_BINARY = re.compile(r"-packages/|/lib-dynload/|python[^/]*$|/libffi|^/(usr/)?lib")
_GLUE = re.compile(r"^(\S+ )?(c10|at|torch|pybind11|std)::|^\?\?$|^__wrap_")


def may_be_extension(binary: str) -> bool:
    return not _FOREIGN_BINARY.search(binary.replace("cpython", ""))


def users_frames(stack: Stack) -> Stack:
    """Without the templates that bind it to Python, and the lambdas that a dispatching macro writes."""
    own = filter(_is_users, stack)
    places = groupby(own, lambda frame: (frame.file, frame.line) if frame.file else frame)
    return tuple(list(frames)[-1] for _, frames in places)


def _is_users(frame: Frame) -> bool:
    if source.is_generated(frame):
        return False
    return not _INSTALLED.search(frame.file) if frame.file else not _GLUE.search(frame.function)
