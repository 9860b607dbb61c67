"""Applies a user's diff by its content, and writes kbisect's own."""

import difflib
import operator
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from kbisect import source
from kbisect.model import Candidate
from kbisect.repair.diff_text import MAX_BYTES, BadDiff, FileDiff, Hunk, parse_diff

Files = Mapping[Path, bytes]


def split_lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def candidate_from(path: Path, start: Path, root: Path, current: Files, known: Sequence[Path]) -> Candidate:
    """`current` holds the files that are already patched; `known`, where a bare file name may be."""
    files: dict[Path, bytes] = {}
    before: dict[Path, bytes] = {}
    try:
        with path.open("rb") as file:
            diffs = parse_diff(file.read(MAX_BYTES + 1))
        for diff in diffs:
            target = _locate(diff, start, root, known)
            before.setdefault(target, current[target] if target in current else target.read_bytes())
            files[target] = _patched(files.get(target, before[target]), diff)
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
    for name in (diff.name, diff.old_name):
        parts = [part for part in Path(name).parts if part != "/"]
        for tail in (Path(*parts[depth:]) for depth in range(len(parts))):
            options = [folder / tail for folder in (start, root) if (folder / tail).is_file()][:1]
            options = options or [each for each in known if each.parts[-len(tail.parts) :] == tail.parts]
            if len(options) > 1:
                raise BadDiff(f"several files could be {name}")
            if options and not options[0].resolve().is_relative_to(root.resolve()):
                raise BadDiff(f"{name} is outside the project")
            if options:
                return options[0].resolve()
    raise BadDiff(f"there is no file {diff.name}")


def _patched(data: bytes, diff: FileDiff) -> bytes:
    lines, shift = split_lines(data), 0
    for hunk in diff.hunks:
        while hunk.lines and hunk.lines[-1] == (" ", ""):
            hunk.lines.pop()
        start = _find(lines, hunk, shift, diff.name)
        line_end = b"\r\n" if lines and lines[min(start, len(lines) - 1)].endswith(b"\r\n") else b"\n"
        position, replacement = start, []
        for sign, text in hunk.lines:
            if sign != "-":
                replacement.append(
                    lines[position] if sign == " " else text.encode(errors="surrogateescape") + line_end
                )
            position += sign != "+"
        replacement = [
            line if line.endswith(b"\n") else line + line_end for line in replacement[:-1]
        ] + replacement[-1:]
        lines[start:position] = replacement
        shift = start + len(replacement) - (hunk.start - 1 + position - start)
    return b"".join(lines)


def _find(lines: list[bytes], hunk: Hunk, shift: int, name: str) -> int:
    """White space is ignored, as `git diff -b` and mail change it."""
    have = [b"".join(line.split()) for line in lines]

    def places(left_out: str) -> list[int]:
        wanted = [
            b"".join(text.encode(errors="surrogateescape").split())
            for sign, text in hunk.lines
            if sign != left_out
        ]
        return [
            start
            for start in range(len(have) - len(wanted) + 1)
            if have[start : start + len(wanted)] == wanted
        ]

    if all(sign == "+" for sign, _ in hunk.lines):
        return min(hunk.start + shift, len(lines))
    if not (found := places("+")):
        raise BadDiff(
            f"it is already applied to {name}"
            if places("-")
            else f"the lines around {name}:{hunk.start} are not as the patch expects"
        )
    return min(found, key=lambda start: abs(start - (hunk.start - 1 + shift)))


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


def changes(old: bytes, new: bytes) -> list[tuple[str, int, int, int, int]]:
    """As difflib's opcodes, without the equal stretches."""
    before, after = split_lines(old), split_lines(new)
    same = _common_length(before, after)
    tail = _common_length(before[same:][::-1], after[same:][::-1])
    matcher = difflib.SequenceMatcher(
        None, before[same : len(before) - tail], after[same : len(after) - tail], autojunk=False
    )
    return [
        (tag, a + same, b + same, c + same, d + same)
        for tag, a, b, c, d in matcher.get_opcodes()
        if tag != "equal"
    ]


def _common_length(first: list[bytes], second: list[bytes]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def unified_diff(originals: Files, files: Files, root: Path) -> bytes:
    """For `git apply` at the root."""
    lines: list[bytes] = []
    for file in sorted(files):
        name = os.fsencode(os.path.relpath(file, root.resolve()))
        end = b"\t" if b" " in name else b""
        lines += difflib.diff_bytes(
            difflib.unified_diff,
            split_lines(originals[file]),
            split_lines(files[file]),
            b"a/" + name + end,
            b"b/" + name + end,
        )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
