"""Which launches a failure can depend on, by the memory that they read and wrote."""

from collections.abc import Iterable, Sequence

from kbisect.code.symbols import plain_name
from kbisect.model import Failure, Launch
from kbisect.support.ranges import AddressSet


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
    wanted = AddressSet()
    found: list[Launch] = []
    has_writer = False
    for launch in reversed(launches):
        # A kernel that wrote nothing, as when it counts and finds none, may have been meant to.
        is_silent = found and not has_writer and launch.kernel and launch.reads and not launch.writes
        if launch.number in numbers or is_silent or wanted.overlaps(launch.writes):
            found.append(launch)
            has_writer = has_writer or bool(launch.kernel and launch.writes)
            # A kernel's range may have holes, as may an operator's. A copy or a fill has none.
            wanted.remove(() if launch.kernel or launch.kind == "operator" else launch.writes)
            wanted.add(launch.reads)
    return found[::-1]
