"""Places in source, and call chains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path


@dataclass(frozen=True)
class Frame:
    function: str
    file: str | None = None
    line: int | None = None
    column: int = field(default=0, compare=False)

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.line}" if self.file else "an unknown line"


Stack = tuple[Frame, ...]  # innermost first


class CallChain:
    """A stack that is looked up at its first use, or as it is pickled."""

    def __init__(self, look_up: Callable[[], Stack]) -> None:
        self._look_up = cache(look_up)

    def __call__(self) -> Stack:
        return self._look_up()

    def __reduce__(self) -> tuple[object, ...]:
        return CallChain, (partial(tuple, self()),)
