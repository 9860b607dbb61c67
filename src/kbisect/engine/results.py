"""How the results of two runs differ: in what they printed, and in what one launch wrote."""

import math
import re
from collections import defaultdict
from typing import Any

from kbisect.model import Observation
from kbisect.model.snapshot import READ, WAS_SET, WRITTEN, Snapshot

Printed = dict[str, list[str]]  # the lines of each shape, which is a line less its numbers

_NUMBER = re.compile(r"0x[\da-fA-F]+|[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")
# Any patch may change these, though they can come out the same in a few runs.
_MEASUREMENT = re.compile(
    r"\d\s*([nuµm]?s(ec\w*)?|cycles)\b|flops?\b|/s(ec)?\b|\d:\d\d:\d\d"
    r"|tim(e|ing)|elapsed|took|duration|clock|speed|throughput|bandwidth|registers|\bregs\b",
    re.I,
)
_LINE_NUMBER = re.compile(r"(?<=[A-Za-z])(\.[a-z]{1,3}[:(]|\bline:? )\d+|\b(line:? )\d+", re.I)
_NOISE = 1e-5  # a barrier may keep the compiler from fusing a product with a sum


def printed_by(run: Observation) -> Printed:
    """Sorted, since threads print in any order."""
    shapes = defaultdict(list)
    for line in sorted(_LINE_NUMBER.sub(r"\1\2", each.strip()) for each in run.output.splitlines()):
        if line and not _MEASUREMENT.search(line):
            shapes[_NUMBER.sub("#", line)].append(line)
    return dict(shapes)


def first_difference(old: list[str], new: list[str]) -> tuple[str, str] | None:
    """Between lines of one shape. An absent line is empty."""
    if len(old) == len(new) and all(map(_are_alike, old, new)):
        return None
    olds, news = set(old), set(new)
    gone, come = [each for each in old if each not in news], [each for each in new if each not in olds]
    return [*gone, *old, ""][0], [*come, ""][0]


def _are_alike(one: str, other: str) -> bool:
    return all(
        first == second
        or (
            "." in first
            and "x" not in second
            and math.isclose(float(first), float(second), rel_tol=_NOISE, abs_tol=_NOISE)
        )
        for first, second in zip(_NUMBER.findall(one), _NUMBER.findall(other), strict=False)
    )


def written_differently(one: Snapshot, other: Snapshot) -> set[int]:
    """The allocations, by their addresses, that the two launches leave with other contents."""
    import numpy as np

    ones, others = one.chunks, other.chunks
    _, here, there = np.intersect1d(ones["address"], others["address"], return_indices=True)
    written = (ones["uses"][here] | others["uses"][there]) & WRITTEN != 0
    rows, columns = np.nonzero(written & (ones["after"][here] != others["after"][there]))
    addresses = [ones["address"][here][rows].astype(np.int64) + columns]
    for alone in (np.delete(ones, here), np.delete(others, there)):
        rows, columns = np.nonzero(alone["uses"] & WRITTEN)
        addresses.append(alone["address"][rows].astype(np.int64) + columns)
    places = np.concatenate(addresses)
    return {start for start, size in one.allocations if ((start <= places) & (places < start + size)).any()}


def unwritten_now(one: Snapshot, other: Snapshot) -> list[tuple[int, int]]:
    """The ranges within allocations that only the first launch writes, but for the end of a list."""
    import numpy as np

    def written(snapshot: Snapshot) -> "np.ndarray[Any, Any]":
        rows, columns = np.nonzero(snapshot.chunks["uses"] & WRITTEN)
        return np.asarray(snapshot.chunks["address"][rows].astype(np.int64) + columns)

    lost = np.setdiff1d(written(one), written(other), assume_unique=True)
    lost = lost[~np.isin(lost, _appended(one))]
    inside = (lost[(start <= lost) & (lost < start + size)] for start, size in one.allocations)
    runs = (run for each in inside for run in np.split(each, np.flatnonzero(np.diff(each) != 1) + 1))
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _appended(snapshot: Snapshot) -> list[int]:
    """The bytes that threads write right after an atomic. With fewer threads, such a list is shorter."""
    touches, found, holders = snapshot.touches, list[int](), set[tuple[int, int]]()
    for address, block, thread, _, size, is_shared, reads, writes in touches[touches["writes"] > 0].tolist():
        if reads and writes:
            holders.add((block, thread))
        elif (block, thread) in holders and not is_shared:
            holders.remove((block, thread))
            found += range(address, address + size)
    return found


def have_same_input(one: Snapshot, other: Snapshot) -> bool:
    import numpy as np

    ones, others = one.chunks, other.chunks
    _, here, there = np.intersect1d(ones["address"], others["address"], return_indices=True)
    read = ones["uses"][here] & others["uses"][there] & (READ | WAS_SET) == READ | WAS_SET
    is_same = not (read & (ones["before"][here] != others["before"][there])).any()
    return is_same and one.parameters == other.parameters
