"""One small recogniser for each test framework."""

from kbisect.harness.frameworks.base import Framework, Reading
from kbisect.harness.frameworks.catch2 import Catch2
from kbisect.harness.frameworks.doctest import Doctest
from kbisect.harness.frameworks.googletest import GoogleTest

__all__ = ["Framework", "Reading", "framework_of"]


def framework_of(output: str) -> Framework | None:
    return next((each for each in (GoogleTest(), Catch2(), Doctest()) if each.recognises(output)), None)
