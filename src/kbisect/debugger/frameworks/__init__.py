"""One small recogniser for each test framework."""

from kbisect.debugger.frameworks.base import Framework, Reading
from kbisect.debugger.frameworks.catch2 import Catch2
from kbisect.debugger.frameworks.doctest import Doctest
from kbisect.debugger.frameworks.googletest import GoogleTest

__all__ = ["Framework", "Reading", "framework_of"]


def framework_of(output: str) -> Framework | None:
    return next((each for each in (GoogleTest(), Catch2(), Doctest()) if each.recognises(output)), None)
