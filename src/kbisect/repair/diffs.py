"""Applies a user's diff by its content, and writes kbisect's own."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from kbisect.code import source
from kbisect.code.diffs import changes, split_lines
from kbisect.code.editable import out_of_bounds
from kbisect.model import Candidate, Files
from kbisect.repair.diff_text import MAX_BYTES, BadDiff, FileDiff, Hunk, parse_diff

_MAX_DEPTH = 64  # of the folders in a name that are looked at


def candidate_from(
    path: Path, start: Path, root: Path, current: Files, known: Sequence[Path], backwards: bool = False
) -> Candidate:
    """`current` holds the files that are already patched; `known`, where a bare file name may be."""
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    before: dict[Path, bytes] = {}

    def applied(is_lenient: bool) -> dict[Path, bytes]:
        files: dict[Path, bytes] = {}
        for diff in parse_diff(text, tidies=is_lenient):
            if (target := _locate(diff, start, root, known)) not in before:
                before[target] = current[target] if target in current else target.read_bytes()
            hunks = [each.reversed() for each in diff.hunks] if backwards else diff.hunks
            files[target] = _patched(files.get(target, before[target]), hunks, diff.name, is_lenient)
        return files

    try:
        try:
            files = applied(is_lenient=False)
        except BadDiff:
            files = applied(is_lenient=True)
    except BadDiff as problem:
        return Candidate(path.name, None, {}, str(problem))
    functions = [
        each for file, data in files.items() for each in _functions_changed(file, before[file], data)
    ]
    is_device_only = all(functions)
    return Candidate(
        path.name, next(filter(None, functions), None), files, None, is_device_only, "your own patch"
    )


def _locate(diff: FileDiff, start: Path, root: Path, known: Sequence[Path]) -> Path:
    if "/dev/null" in (diff.old_name, diff.name):
        raise BadDiff("it adds or deletes a file, and only edits can be tried")
    is_gits = diff.old_name.startswith("a/") and diff.name.startswith("b/")
    for name in (diff.name, diff.old_name):
        parts = [part for part in Path(name).parts[is_gits:][-_MAX_DEPTH:] if part.strip("/")]
        for tail in (Path(*parts[depth:]) for depth in range(len(parts))):
            options = [folder / tail for folder in (start, root) if os.path.isfile(folder / tail)][:1]
            options = options or [each for each in known if each.parts[-len(tail.parts) :] == tail.parts]
            if len(options) > 1:
                raise BadDiff(f"several files could be {name}")
            if options and (refusal := out_of_bounds(options[0], root)):
                raise BadDiff(f"{name} {refusal.brief}")
            if options:
                return options[0].resolve()
    raise BadDiff(f"there is no file {diff.name}")


def _patched(data: bytes, hunks: Sequence[Hunk], name: str, is_lenient: bool) -> bytes:
    lines, shift = split_lines(data), 0
    finder = _Finder(lines, is_lenient)
    added: dict[int, list[bytes]] = defaultdict(list)  # above each line
    removed: set[int] = set()

    def line_end(near: int) -> bytes:
        return (
            b"\r\n" if any(each.endswith(b"\r\n") for each in lines[max(near - 1, 0) : near + 1]) else b"\n"
        )

    for hunk in hunks:
        signed = [(sign, text.encode(errors="surrogateescape")) for sign, text in hunk.lines]
        while is_lenient and signed and signed[-1] == (" ", b"\n"):
            signed.pop()
        old, new = ([text for sign, text in signed if sign != other] for other in "+-")
        if (position := finder.nearest(old, hunk.start + shift)) is None:
            raise BadDiff(
                f"it is already applied to {name}"
                if new and finder.nearest(new, 0) is not None
                else f"the lines around {name}:{hunk.start + 1} are not as the patch expects"
            )
        shift = position - hunk.start
        for sign, text in signed:
            if sign == "+":
                added[position].append(text.replace(b"\n", line_end(position - 1)) if is_lenient else text)
            elif sign == "-" and position in removed:
                raise BadDiff(f"two hunks change {name}:{position + 1}")
            elif sign == "-":
                removed.add(position)
            position += sign != "+"
    result: list[bytes] = []
    for number in range(len(lines) + 1):
        result += added.get(number, []) + ([] if number in removed else lines[number : number + 1])
    whole = [each if each.endswith(b"\n") else each + line_end(len(lines) - 1) for each in result[:-1]]
    return b"".join(whole + result[-1:])


class _Finder:
    """Spells each distinct line as one character, so that `str.find` does the searching."""

    def __init__(self, lines: list[bytes], is_lenient: bool) -> None:
        self._is_lenient = is_lenient
        self._numbers: dict[bytes, int] = {}
        self._text = self._spelt(lines)

    def nearest(self, lines: list[bytes], hint: int) -> int | None:
        wanted, hint = self._spelt(lines), min(max(hint, 0), len(self._text))
        if self._text.startswith(wanted, hint):
            return hint
        places = (self._text.rfind(wanted, 0, hint + len(wanted)), self._text.find(wanted, hint))
        return min((each for each in places if each >= 0), key=lambda each: abs(each - hint), default=None)

    def _spelt(self, lines: list[bytes]) -> str:
        # Mail and `git diff -b` change white space.
        keys = [b"".join(each.split()) for each in lines] if self._is_lenient else lines
        numbers = [self._numbers.setdefault(each, len(self._numbers)) for each in keys]
        if len(self._numbers) > sys.maxunicode:
            raise BadDiff("it is to a file of over a million lines")
        return "".join(map(chr, numbers))


def _functions_changed(file: Path, old: bytes, new: bytes) -> Iterator[str | None]:
    """For each change, the device function that it lies in."""
    text = source.parse(file, old)
    for _, first, last, _, _ in changes(old, new):
        holders = (
            each
            for each in text.device_functions
            if (each.child_by_field_name("body") or each).start_point[0] < first and last <= each.end_point[0]
        )
        yield next(
            (source.declared_name(each) for each in holders if b"__host__" not in (each.text or b"")), None
        )
