"""Takes kbisect's changes out of a file that was saved while it held them. The watchdog uses it too."""

import difflib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class Unpatched(NamedTuple):
    data: bytes
    is_clean: bool  # no change of ours had to stay


class _Change(NamedTuple):
    start: int
    end: int
    lines: list[bytes]

    def overlaps(self, other: "_Change") -> bool:
        return self.start < other.end and other.start < self.end


def unpatched(saved: bytes, original: bytes, versions: Sequence[bytes]) -> Unpatched:
    """An editor may hold the original or any version that was put in the file, so it takes the nearest."""
    pairs = _neighbours(saved)

    def distance(version: bytes) -> int:
        other = _neighbours(version)
        return ((pairs - other) + (other - pairs)).total()

    base = min([*versions, original], key=distance).splitlines(keepends=True)
    lines, is_clean = saved.splitlines(keepends=True), True
    theirs = _changes(_bare(base), _bare(lines))
    for ours in reversed(_changes(base, original.splitlines(keepends=True))):
        if ours._replace(lines=_bare(ours.lines)) in theirs:
            continue  # they took it out themselves
        if any(map(ours.overlaps, theirs)):
            is_clean = False
        else:
            # Where both add lines at one place, the original's come first.
            earlier = (each for each in theirs if each.end <= ours.start and each[:2] != ours[:2])
            shift = sum(len(each.lines) - (each.end - each.start) for each in earlier)
            lines[ours.start + shift : ours.end + shift] = ours.lines
    ended = (line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines[:-1])
    return Unpatched(b"".join([*ended, *lines[-1:]]), is_clean)


def _bare(lines: Sequence[bytes]) -> list[bytes]:
    """Editors and formatters change the white space of lines that nobody typed in."""
    return [b"".join(line.split()) for line in lines]


def _neighbours(text: bytes) -> Counter[tuple[bytes, bytes]]:
    return Counter(pairwise([b"", *_bare(text.splitlines()), b""]))


def _changes(old: list[bytes], new: list[bytes]) -> list[_Change]:
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [
        _Change(start, end, new[first:last]) for kind, start, end, first, last in steps if kind != "equal"
    ]
