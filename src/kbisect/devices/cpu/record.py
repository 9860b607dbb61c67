"""What each process wrote down, held in bounded memory however long it runs.

Of the older work from one call chain, only the first and the latest stay. What stays then claims the memory
of what was dropped, so that data flow finds too many suspects and never too few.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec

from kbisect.devices import messages
from kbisect.devices.messages import AnyEvent, AnyFinding, Finding, Footprint, Work
from kbisect.model import Ranges

RECENT = 5000  # pieces of work, and findings, stay as they are
_MAX_RANGES = 256
_EVENTS = msgspec.json.Decoder(AnyEvent)

T = TypeVar("T")


class Record:
    def __init__(self, path: Path) -> None:
        self.works: dict[int, Work] = {}
        self.stacks: dict[int, messages.HostStack] = {}
        self.with_nans: set[int] = set()
        self.told: list[AnyFinding] = []  # the findings that the program has asked for
        self.untold: list[AnyFinding] = []
        self.failed_calls: dict[tuple[int, int], messages.FailedCall] = {}
        self.refusals: list[messages.Refusal] = []
        self.snapshot: messages.Snapshot | None = None
        self.launches_dropped = 0
        self.whole = 0  # so much of the latest work has no gaps
        self.written_at = 0
        self._path, self._offset = path, 0
        self._footprints: dict[int, Footprint] = {}
        self._latest_old = 0
        self._dropped_reads: Ranges = ()
        self._dropped_writes: dict[Hashable, Ranges] = {}  # by call chain, or None if that is unknown

    def read(self) -> None:
        """Takes in the whole lines that the file has gained. Zeros fill the room for more."""
        with self._path.open("rb") as file:
            self.written_at = os.fstat(file.fileno()).st_mtime_ns
            file.seek(self._offset)
            lines, end, _ = file.read().partition(b"\0")[0].rpartition(b"\n")
        self._offset += len(lines) + len(end)
        before = len(self.works)
        for event in _EVENTS.decode_lines(lines):
            self._take(event)
        self.whole += len(self.works) - before
        # Deferred work can be dropped before it runs.
        self._drop_footprints(None, self._footprints.keys() - self.works.keys())

    def empty_file(self) -> None:
        """The process must be waiting."""
        os.truncate(self._path, 0)
        self._offset = 0

    def _take(self, event: AnyEvent) -> None:
        match event:
            case Work():
                self.works[event.id] = event
            case Footprint():
                self._footprints[event.work] = event
            case messages.HostStack():
                self.stacks[event.id] = event
            case messages.NanSeen():
                self.with_nans.add(event.work)
            case messages.FailedCall():
                self.failed_calls[event.code, event.stack] = event
            case messages.Refusal():
                self.refusals.append(event)
            case messages.Snapshot():
                self.snapshot = event
            case _:
                self.untold.append(event)

    def shorten(self, recent: int = RECENT) -> None:
        for findings in (self.told, self.untold):
            count = max(len(findings) - recent, 0)
            findings[:count] = _ends(findings[:count], self._likeness)
        self.with_nans = set(_ends(sorted(self.with_nans), self._chain_of))
        in_kernels = (each for each in chain(self.told, self.untold) if isinstance(each, Finding))
        needed = self.with_nans | {side.work for finding in in_kernels for side in finding.sides}
        self.whole = min(self.whole, recent)
        chains: dict[Hashable, list[int]] = defaultdict(list)
        for number in list(self.works)[: len(self.works) - self.whole]:
            chains[self._chain_of(number)].append(number)
        for key, numbers in chains.items():
            self._latest_old = max(self._latest_old, numbers[-1])
            dropped = [number for number in numbers[1:-1] if number not in needed]
            self.launches_dropped += sum(self.works.pop(number).launch is not None for number in dropped)
            self._drop_footprints(key, dropped)

    def memory_of(self, number: int) -> tuple[Ranges, Ranges]:
        """What a piece of work counts as having read and written."""
        own = self._footprints.get(number)
        reads, writes = (own.reads, own.writes) if own else ((), ())
        if number > self._latest_old:
            return reads, writes
        claimed = self._dropped_writes.get(self._chain_of(number), ()) + self._dropped_writes.get(None, ())
        # Any dropped work may lie upstream. And a copy hides earlier writers of all that it does not read.
        unhidden = () if self.works[number].launch else claimed
        return reads + self._dropped_reads + unhidden, writes + claimed

    def _drop_footprints(self, key: Hashable, numbers: Iterable[int]) -> None:
        if dropped := [self._footprints.pop(each) for each in numbers if each in self._footprints]:
            self._dropped_reads = _joined(self._dropped_reads, *(each.reads for each in dropped))
            writes = self._dropped_writes.get(key, ())
            self._dropped_writes[key] = _joined(writes, *(each.writes for each in dropped))

    def _chain_of(self, number: int) -> Hashable:
        if not (work := self.works.get(number)):
            return None
        return work.launch.kernel if work.launch else work.name, work.stack

    def _likeness(self, finding: AnyFinding) -> Hashable:
        if not isinstance(finding, Finding):
            return finding.kind, finding.stack
        first, second, place = finding.sides[0], finding.access, finding.place
        return (
            finding.kind,
            finding.are_twins,
            finding.stack if isinstance(finding, messages.HostOrder) else None,
            place and (place.space, place.allocation and place.allocation.stack),
            first.block == second.block,
            (first.thread or 0) // 32 == (second.thread or 0) // 32,
            (first.kind, first.kernel, first.site, self._chain_of(first.work)),
            (second.kind, second.kernel, second.site, self._chain_of(second.work)),
        )


def _ends(items: list[T], likeness: Callable[[T], Hashable]) -> list[T]:
    """The first and the latest of each sort, in their order."""
    places = defaultdict(list)
    for place, item in enumerate(items):
        places[likeness(item)].append(place)
    return [items[place] for place in sorted({each[end] for each in places.values() for end in (0, -1)})]


def _joined(*parts: Ranges) -> Ranges:
    """With too many gaps, their hull."""
    ranges = sorted({each for each in chain(*parts) if each[0] < each[1]})
    joined = ranges[:1]
    for start, end in ranges:
        if start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        elif len(joined) < _MAX_RANGES:
            joined.append((start, end))
        else:
            return ((ranges[0][0], max(end for _, end in ranges)),)
    return tuple(joined)
