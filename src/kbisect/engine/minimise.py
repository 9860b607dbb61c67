"""The one minimiser: of a fix's steps, of a change's hunks, and of the kernels in a trial."""

from collections.abc import Callable, Collection, Sequence

from kbisect.engine.interfaces import T

_FEW = 4  # so few parts are tried one by one from the start


def minimise(
    parts: Sequence[T], suffices: Callable[[Sequence[T]], bool | None], needed: Collection[int] = ()
) -> list[T]:
    """A subset that suffices, and no longer does without any one of its parts. The whole must suffice.

    `suffices` gives None for a subset in which a part depends on one that was left out. That one is tried
    again once others have gone. `needed` are the places of parts that are known to be.
    """
    kept, answers = list(range(len(parts))), dict[tuple[int, ...], bool | None]()

    def drop(places: Collection[int]) -> bool | None:
        fewer = tuple(each for each in kept if each not in places)
        if fewer not in answers:
            answers[fewer] = bool(fewer) and suffices([parts[each] for each in fewer])
        if answers[fewer]:
            kept[:] = fewer
        return answers[fewer]

    def doubtful() -> list[int]:
        """The last first, since later parts depend on earlier ones."""
        return [each for each in reversed(kept) if each not in needed]

    size = len(doubtful()) // 2 if len(doubtful()) > _FEW else 1
    while size > 1:
        places = doubtful()
        for start in range(0, len(places), size):
            drop(places[start : start + size])
        size = min(size, len(doubtful())) // 2
    pending, count = doubtful(), 0
    while pending and count != len(kept):
        count = len(kept)
        pending = [each for each in pending if drop([each]) is None]
    return [parts[each] for each in kept]
