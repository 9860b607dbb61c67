"""Keeps a long run's record of events short, by folding the work that repeats.

Of the work from one call chain, the first and the latest stay. A kernel's then claim the memory of all
between them, so that data flow finds too many suspects and never too few.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from kbisect.support.ranges import AddressSet

Event = dict[str, Any]

RECENT_EVENTS = 10_000  # stay as they are; a launch makes about two
_MAX_RANGES = 64
# The runtime writes an event's name last, and the number of a footprint's work first.
_WORK = re.compile(rb'\{("kernel"|"name")(:\d+|:"[^"]*").*"id":(\d+),.*("stack":\d+),.*"work"\}$')
_FOOTPRINT = re.compile(rb'\{"work":(\d+),(.*)"event":"footprint"\}$')
_WORK_NUMBER = re.compile(rb'"work":(\d+)')
_REPEATING = (b'"finding"}', b'"error"}', b'"rejected"}', b'"nan-downloaded"}', b'"told"}')


def parsed(line: bytes) -> Event:
    event: Event = json.loads(os.fsdecode(line))
    return event


def reach_of(finding: Event) -> str | None:
    """How far apart the two threads are."""
    if finding.get("kind") not in ("race", "endless-loop") or "earlier" not in finding:
        return None
    first, second = finding["earlier"], finding["access"]
    if first.get("block") != second["block"]:
        return "grid"
    return "block" if first["thread"] // 32 != second["thread"] // 32 else "warp"


@dataclass
class _Record:
    """Lines are known by their place, and work by its number. Parsing them all would take too long."""

    works: dict[bytes, tuple[int, tuple[bytes, ...]]] = field(default_factory=dict)  # a place and a chain
    footprints: dict[bytes, tuple[int, bytes]] = field(default_factory=dict)
    repeating: list[int] = field(default_factory=list)
    others: list[int] = field(default_factory=list)

    def take(self, place: int, line: bytes) -> None:
        if found := _FOOTPRINT.match(line):
            self.footprints[found[1]] = place, found[2]
        elif found := _WORK.match(line):
            self.works[found[3]] = place, found.group(1, 2, 4)
        else:
            (self.repeating if line.endswith(_REPEATING) else self.others).append(place)


def folded(lines: Sequence[bytes], recent: int = RECENT_EVENTS) -> list[bytes]:
    record, horizon = _Record(), len(lines) - recent
    for place, line in enumerate(lines):
        record.take(place, line)
    places = [*record.others, *_worth_keeping(record, lines, horizon)]
    kept = {place: lines[place] for place in places}
    needed = {number for line in kept.values() for number in _WORK_NUMBER.findall(line)}
    chains: dict[tuple[bytes, ...], list[bytes]] = defaultdict(list)
    for number, (place, chain) in record.works.items():
        if place < horizon:
            chains[chain].append(number)
        else:
            needed.add(number)
    launches = 0
    for chain, numbers in chains.items():
        needed.update(ends := (numbers[0], numbers[-1]))
        if not (gone := sum(number not in needed for number in numbers)):
            continue
        is_kernel = chain[0] == b'"kernel"'
        launches += gone * is_kernel
        if memory := _joined({record.footprints[each][1] for each in numbers if each in record.footprints}):
            # What a copy writes hides all earlier writers, so the first keeps to its own.
            record.footprints |= {
                each: (record.footprints[each][0], memory)
                for each in (ends if is_kernel else ends[1:])
                if each in record.footprints
            }
    for number in needed & record.works.keys():
        place = record.works[number][0]
        kept[place] = lines[place]
        if number in record.footprints:
            place, memory = record.footprints[number]
            kept[place] = b'{"work":%b,%b"event":"footprint"}' % (number, memory)
    counts = [place for place in record.others if lines[place].endswith(b'"folded"}')]
    launches += sum(parsed(kept.pop(place))["launches"] for place in counts)
    return [*(kept[place] for place in sorted(kept)), b'{"launches":%d,"event":"folded"}' % launches]


def _worth_keeping(record: _Record, lines: Sequence[bytes], horizon: int) -> Iterable[int]:
    """The recent findings and errors, and of the older ones the first and the latest of each kind."""
    kind_of = cache(_kind_of)
    first: dict[object, int] = {}
    latest: dict[object, int] = {}
    for place in record.repeating:
        parts = _WORK_NUMBER.split(lines[place])
        chains = (record.works[number][1] for number in parts[1::2] if number in record.works)
        key = place if place >= horizon else (kind_of(b'"work":0'.join(parts[::2])), *chains)
        first.setdefault(key, place)
        latest[key] = place
    return (*first.values(), *latest.values())


def _kind_of(line: bytes) -> tuple[object, ...]:
    event = parsed(line)
    parts = (event, event.get("earlier", {}), event.get("access", {}), event.get("allocation", {}))
    keys = ("event", "kind", "kernel", "site", "stack", "code", "space")
    return reach_of(event), *(part.get(key) for part in parts for key in keys)


def _joined(footprints: set[bytes]) -> bytes:
    if len(footprints) < 2:
        return b"".join(footprints)
    events = parsed(b'{"all":[%b]}' % b",".join(b"{%b}" % each[:-1] for each in footprints))["all"]
    members = []
    for key in ("reads", "writes"):
        memory = AddressSet()
        memory.add(tuple(sorted(each for event in events for each in event[key])))
        ranges = memory.ranges
        ranges = ranges if len(ranges) <= _MAX_RANGES else ((ranges[0][0], ranges[-1][1]),)
        members.append(f'"{key}":{json.dumps(ranges)},')
    return "".join(members).encode()
