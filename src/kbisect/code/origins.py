"""Finds where text that a test compiles stands in the user's files, and gives the code those lines."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kbisect.model import CompiledText

COMPILED_FILE = re.compile(r"/(kernel-[0-9a-f]{40})\.cu")
GENERATED = "generated code"  # not an absolute path, so it is nobody's to patch

_NO_FILE = f"/kernel-{0:040}.cu"  # which becomes GENERATED; a compiler would put a folder before that
_MIN_SHARE = 0.6  # of a snippet's letters that must be found: the program may have edited the rest
_MIN_LEAP = 8  # letters of a fragment that is believed though it does not follow the last


class Origin(NamedTuple):
    file: str
    line: int
    column: int


@dataclass(frozen=True)
class _Fragment:
    """Part of one line, without its white space."""

    letters: str
    origins: tuple[Origin, ...]
    follows_gap: bool


class Origins:
    """Of one compiled text."""

    def __init__(self, text: str, files: Sequence[tuple[str, bytes]], options: Sequence[str] = ()) -> None:
        self.text, self.options = text, options
        self._places = [
            (number, column)
            for number, line in enumerate(text.split("\n"), 1)
            for column, letter in enumerate(line, 1)
            if not letter.isspace()
        ]
        self._origins: dict[int, Origin] = {}
        letters = "".join(text.split())
        found = [_align(snippet, letters) for file, data in files for snippet in _snippets(file, data)]
        # Of two kernels that are nearly alike, the one that fits better is the one.
        for share, matched, _ in sorted(found, key=lambda each: (-each[0], -len(each[1]))):
            if share >= _MIN_SHARE and not matched.keys() & self._origins.keys():
                self._origins |= matched
        for share, matched, between in found:
            if share >= _MIN_SHARE and matched.items() <= self._origins.items():
                self._origins = between | self._origins

    def of(self, line: int, column: int = 0) -> Origin | None:
        """Without a column, that of anything on the line."""
        first, last = (bisect_left(self._places, place) for place in ((line, column), (line + 1, 0)))
        return next(filter(None, map(self._origins.get, range(first, last))), None)


def compiled_texts(folder: Path) -> dict[str, Origins]:
    return {path.stem: read_origins(folder, path.stem) for path in folder.glob("kernel-*.json")}


def read_origins(folder: Path, name: str) -> Origins:
    """From what the agent wrote as it compiled. It says nothing of CuPy's own kernels."""
    if not (record := folder / f"{name}.json").exists():
        return _origins("", ())
    told = json.loads(record.read_text())
    return _origins(
        told["text"],
        tuple((file, Path(file).read_bytes()) for file in told["files"] if Path(file).is_file()),
        tuple(told["options"]),
    )


_origins = lru_cache(maxsize=64)(Origins)


def with_users_lines(ptx: str, folder: Path) -> str:
    declared = re.findall(rf'^\s*\.file\s+(\d+)\s+"{COMPILED_FILE.pattern}"', ptx, re.M)
    if not (compiled := {number: read_origins(folder, name) for number, name in declared}):
        return ptx
    first = max(map(int, re.findall(r"^\s*\.file\s+(\d+)", ptx, re.M))) + 1
    numbers: dict[str, int] = {}

    def moved(found: re.Match[str]) -> str:
        directive, file, line, column = found.groups()
        if file not in compiled or not (origin := compiled[file].of(int(line), int(column))):
            return found[0]
        number = numbers.setdefault(origin.file, first + len(numbers))
        return f"{directive} {number} {origin.line} {origin.column}"

    ptx = re.sub(r"(\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", moved, ptx)
    escaped = {
        number: "".join(f"\\{byte:03o}" for byte in file.encode(errors="surrogateescape"))
        for file, number in numbers.items()
    }
    files = "".join(f'\n.file {number} "{file}"' for number, file in escaped.items())
    return re.sub(f'"{COMPILED_FILE.pattern}"', f'"{GENERATED}"', ptx).rstrip("\0") + files + "\n"


def with_line_marks(text: str, files: Sequence[tuple[str, bytes]]) -> str:
    """For a compiler that has yet to read it, so that its host code gets the user's lines too."""
    origins, lines = Origins(text, files), text.split("\n")
    places = [origins.of(number) for number in range(1, len(lines) + 1)]
    if not any(place and "{" in line for place, line in zip(places, lines, strict=True)):
        return text  # mere declarations, which need not be compiled again if they move
    marked, expected = [""], None
    for number, (line, origin) in enumerate(zip(lines, places, strict=True), 1):
        place = origin[:2] if origin else (_NO_FILE, number)
        if line.strip() and not marked[-1].endswith("\\"):
            if place != expected:
                name, expected = re.sub(r'["\\]', r"\\\g<0>", place[0]), place
                marked.append(f'#line {place[1]} "{name}"')
            line = " " * (origin.column - 1) + line.lstrip() if origin else line
        marked.append(line)
        expected = expected and (expected[0], expected[1] + 1)
    return "\n".join(marked[1:])


def with_users_places(log: str, compiled: Mapping[str, CompiledText]) -> str:
    """For compute-sanitizer's log."""

    def moved(found: re.Match[str]) -> str:
        origin = compiled[found[1]].of(int(found[2])) if found[1] in compiled else None
        return f"{origin[0]}:{origin[1]}" if origin else f"{GENERATED}:{found[2]}"

    return re.sub(rf"\S*{COMPILED_FILE.pattern}:(\d+)", moved, log)


def _snippets(file: str, data: bytes) -> Iterator[list[_Fragment]]:
    from kbisect.code.strings import PLACEHOLDER, strings_in  # libcst takes a third of a second to import

    if file.endswith(".py"):
        lines, snippets = strings_in(data).lines, strings_in(data).snippets
    else:
        lines = data.decode("utf-8-sig", errors="replace").split("\n")
        snippets = [list(range(len(lines)))]
    for numbers in snippets:
        fragments, follows_gap = [], True
        for number in numbers:
            holes = (end for found in PLACEHOLDER.finditer(lines[number]) for end in found.span())
            cuts = [0, *holes, len(lines[number])]
            for start, end in zip(cuts[::2], cuts[1::2], strict=True):
                follows_gap |= start > 0
                if columns := [column for column in range(start, end) if not lines[number][column].isspace()]:
                    letters = "".join(lines[number][column] for column in columns)
                    origins = tuple(Origin(file, number + 1, column + 1) for column in columns)
                    fragments.append(_Fragment(letters, origins, follows_gap))
                    follows_gap = False
        if fragments:
            yield fragments


def _align(
    fragments: Sequence[_Fragment], letters: str
) -> tuple[float, dict[int, Origin], dict[int, Origin]]:
    """The share that was found, the origin of each letter found, and of those filled in between them."""
    anchor = max(
        (each for each in fragments if each.letters in letters),
        key=lambda each: len(each.letters),
        default=None,
    )
    if not anchor:
        return 0, {}, {}
    start = letters.index(anchor.letters)
    for fragment in reversed(fragments[: fragments.index(anchor)]):
        start = found if (found := letters.rfind(fragment.letters, 0, start)) >= 0 else start
    matched: dict[int, Origin] = {}
    between: dict[int, Origin] = {}
    missed: Origin | None = None
    for fragment in fragments:
        may_leap = fragment.follows_gap or missed or len(fragment.letters) >= _MIN_LEAP
        found = letters.find(fragment.letters, start, None if may_leap else start + len(fragment.letters))
        if found < 0:
            missed = missed or fragment.origins[0]
            continue
        if matched:
            between |= dict.fromkeys(range(start, found), missed or fragment.origins[0])
        matched |= enumerate(fragment.origins, found)
        start, missed = found + len(fragment.letters), None
    return len(matched) / sum(len(each.letters) for each in fragments), matched, between
