"""Where the lines of a patched file stood before."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from kbisect.code.diffs import changes
from kbisect.engine.interfaces import T
from kbisect.model import Definition, Files, Frame


def origins(before: Files, after: Files) -> Callable[[str | None, int], range]:
    """For a line of a file, the lines that it came from. A new one gets an empty range at its place."""

    @cache
    def changes_in(file: str | None) -> list[tuple[str, int, int, int, int]]:
        path = Path(file or "").resolve()
        return changes(before[path], after[path]) if path in after else []

    def origin(file: str | None, line: int) -> range:
        shift = 0
        for _, first, last, new_first, new_last in changes_in(file):
            if new_first < line <= new_last:
                return range(first + 1, last + 1)
            shift = last - new_last if new_last < line else shift
        return range(line + shift, line + shift + 1)

    return origin


def as_written(value: T, before: Files, after: Files) -> T:
    """With every place in it as the user's files have it, though it was seen with a patch in them."""
    origin = origins(before, after)

    def moved(part: Any) -> Any:
        if isinstance(part, Frame | Definition):
            return replace(part, line=origin(part.file, part.line).start) if part.line else part
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{each.name: moved(getattr(part, each.name)) for each in fields(part)})
        return tuple(map(moved, part)) if isinstance(part, tuple) else part

    result: T = moved(value)
    return result
