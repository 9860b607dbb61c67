"""Which launches a failure can depend on, by the memory that they read and wrote."""

from collections.abc import Iterable, Sequence

from kbisect.model import Failure, Launch, Ranges
from kbisect.symbols import plain_name


def overlap(first: Ranges, second: Ranges) -> bool:
    return any(
        start < other_end and other_start < end for start, end in first for other_start, other_end in second
    )


def in_failing_function(launches: Sequence[Launch], failure: Failure) -> list[Launch]:
    """The latest unbroken run of launches made from it or, failing that, from its nearest caller."""
    callers = failure.stack[failure.stack.index(failure.frame) :] if failure.frame in failure.stack else ()
    launches = [each for each in launches if each.thread == failure.thread] or launches
    for caller in callers:
        name, found = plain_name(caller.function), []
        is_inside = {
            stack: any(plain_name(frame.function) == name for frame in stack())
            for stack in {each.stack for each in launches}
        }
        for launch in reversed(launches):
            if is_inside[launch.stack]:
                found.append(launch)
            elif found and launch.kernel:
                break
        if found:
            return found[::-1]
    return list(launches)


def upstream(launches: Sequence[Launch], ends: Iterable[Launch]) -> list[Launch]:
    """The `ends`, and all work whose writes can reach them."""
    numbers = {launch.number for launch in ends}
    wanted: Ranges = ()
    found = []
    for launch in reversed(launches):
        if launch.number in numbers or overlap(launch.writes, wanted):
            found.append(launch)
            # A kernel's range may have holes, but a copy or a fill replaces all that was there.
            wanted = _merged(_without(wanted, () if launch.kernel else launch.writes) + launch.reads)
    return found[::-1]


def _without(ranges: Ranges, removed: Ranges) -> Ranges:
    for low, high in removed:
        pieces = (
            piece for start, end in ranges for piece in ((start, min(end, low)), (max(start, high), end))
        )
        ranges = tuple((start, end) for start, end in pieces if start < end)
    return ranges


def _merged(ranges: Ranges) -> Ranges:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return tuple(merged)
