import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from kbisect.harness.output import shortened

_MAX_LINES = 200


@dataclass(frozen=True)
class Reading:
    """The first failure, as a framework printed it."""

    test_case: str | None = None
    message: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    threw: bool = False


class Framework(Protocol):
    @property
    def break_arguments(self) -> tuple[str, ...]:
        """Make it stop in the debugger at a failed check."""

    def recognises(self, output: str) -> bool: ...

    def first_failure(self, output: str) -> Reading | None: ...

    def why_unchecked(self, output: str) -> str | None: ...

    def only(self, test_case: str) -> tuple[str, ...]:
        """The arguments that run one test case."""


def message_in(text: str) -> str:
    """A failure's words run on into whatever the test prints next."""
    return "\n".join(map(shortened, text.strip().split("\n", _MAX_LINES)[:_MAX_LINES]))


def paired(expression: str, expansion: str) -> dict[str, str]:
    """`a[i] == Approx(b)` and `1 == Approx( 2 )` give a value for each side."""
    names, values = (re.split(r"\s+(?:[=!<>]=|[<>])\s+", text.strip()) for text in (expression, expansion))
    if len(names) != 2 or len(values) != 2:
        return {}
    return {
        name: re.sub(r"^Approx\( (.*) \)$", r"\1", value) for name, value in zip(names, values, strict=True)
    }
