"""Tests, and how they fail."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kbisect.model.places import Frame, Stack

Value = int | float | bool | str


@dataclass(frozen=True)
class Test:
    """A program to run, with the compiled binary behind it if it is a wrapper script."""

    __test__ = False
    program: Path
    arguments: tuple[str, ...] = ()
    directory: Path = Path()
    environment: Mapping[str, str] = field(default_factory=dict)
    launcher: tuple[str, ...] = ()  # such as mpirun -n 2
    interpreter: tuple[str, ...] = ()  # of a Python test, with pytest if that runs it
    case: str = ""  # what follows :: in pytest's name for it

    @property
    def is_script(self) -> bool:
        """Is it Python that runs without pytest?"""
        return len(self.interpreter) == 1

    @property
    def is_under_pytest(self) -> bool:
        return len(self.interpreter) > 1

    @property
    def command(self) -> list[str]:
        return [*self.interpreter, f"{self.program}{self._selector}", *self.arguments]

    @property
    def name(self) -> str:
        return self.program.name + self._selector

    @property
    def _selector(self) -> str:
        return f"::{self.case}" if self.case else ""

    @property
    def title(self) -> str:
        return " ".join([self.name, *self.arguments])


@dataclass(frozen=True)
class Failure:
    kind: str  # check, exception, signal, hang or exit
    message: str
    frame: Frame | None = None
    expression: str | None = None
    values: Mapping[str, Value] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)  # name to reason
    sizes: Mapping[str, int] = field(default_factory=dict)
    stack: Stack = ()
    test_case: str | None = None
    thread: int = 0
    signal: str | None = None  # such as SIGSEGV
    rank: int | None = None  # under a launcher
    ordinal: int = 0  # among the equal expressions of its function
    shows_all_operands: bool = False  # none is a container, a structure or the result of a call

    @property
    def line(self) -> int:
        return (self.frame.line or 0) if self.frame else 0

    @property
    def indices(self) -> dict[str, int]:
        """The integers that pick the compared elements."""
        named = set(re.findall(r"\w+", " ".join([*self.values, *self.unreadable])))
        return {
            name: value for name, value in self.sizes.items() if name in named and name not in self.values
        }

    @property
    def identity(self) -> tuple[str | int | None, ...]:
        """What stays the same when lines move and values change."""
        function = self.frame.function if self.frame else None
        return identity_of([self.kind, self.test_case, function, self.expression, self.ordinal])


def identity_of(parts: Sequence[str | int | None]) -> tuple[str | int | None, ...]:
    """Without the layout of the expression, and the numbers that Catch2 and doctest give their functions."""
    kind, test_case, function, expression, *rest = parts
    function = function and re.sub(r"(?<=_TEST_|_FUNC_)\d+", "", str(function))
    return kind, test_case, function, expression and "".join(str(expression).split()), *rest
