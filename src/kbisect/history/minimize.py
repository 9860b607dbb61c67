"""Zeller's delta debugging."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

_T = TypeVar("_T")


def minimize(items: Sequence[_T], suffices: Callable[[Sequence[_T]], bool]) -> list[_T]:
    """A subset that suffices, and no longer does without any one of its items. The whole must suffice."""

    @cache
    def is_enough(places: tuple[int, ...]) -> bool:
        return suffices([items[place] for place in places])

    kept, count = tuple(range(len(items))), 2
    while len(kept) > 1:
        count = min(count, len(kept))
        parts = [
            kept[len(kept) * number // count : len(kept) * (number + 1) // count] for number in range(count)
        ]
        rests = (tuple(place for place in kept if place not in part) for part in parts)
        # With few parts, one alone is worth a try; with many, that is a build each for a long shot.
        if count <= 4 and (part := next(filter(is_enough, parts), None)):
            kept, count = part, 2
        elif rest := next(filter(is_enough, rests), None):
            kept, count = rest, max(count - 1, 2)
        elif count == len(kept):
            break
        else:
            count *= 2
    return [items[place] for place in kept]
