"""How two texts differ, and that as a unified diff."""

import difflib
import operator
import os
import re
from itertools import takewhile
from pathlib import Path

from kbisect.model import Files

_LONG = 10_000  # lines, above which very common ones are not matched one by one
_QUOTED = re.compile(rb'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')


def split_lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def changes(old: bytes, new: bytes) -> list[tuple[str, int, int, int, int]]:
    """As difflib's opcodes, without the equal stretches."""
    before, after = split_lines(old), split_lines(new)
    same = _common_length(before, after)
    tail = _common_length(before[same:][::-1], after[same:][::-1])
    before, after = before[same : len(before) - tail], after[same : len(after) - tail]
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=len(after) > _LONG)
    return [
        (tag, a + same, b + same, c + same, d + same)
        for tag, a, b, c, d in matcher.get_opcodes()
        if tag != "equal"
    ]


def _common_length(first: list[bytes], second: list[bytes]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def _spelt_for_git(name: bytes) -> bytes:
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % ord(found[0]), name)
    return b'"%s"' % escaped if escaped != name else name + b"\t" * (b" " in name)


def name_in_header(name: bytes) -> str:
    """The name in a diff's header. Outside git's quotes, backslashes are from Windows."""
    if quoted := _QUOTED.match(name):
        return os.fsdecode(quoted[1].decode("unicode_escape").encode("latin-1"))
    if name.endswith(b" \t"):  # git's way to keep a name's last space
        return os.fsdecode(name[:-1])
    return os.fsdecode(name.partition(b"\t")[0].strip(b' "').replace(b"\\", b"/"))


def unified_diff(originals: Files, files: Files, root: Path) -> bytes:
    """For `git apply` at the root."""
    lines: list[bytes] = []
    for file in sorted(files):
        name = os.fsencode(os.path.relpath(file, root.resolve()))
        lines += difflib.diff_bytes(
            difflib.unified_diff,
            split_lines(originals[file]),
            split_lines(files[file]),
            _spelt_for_git(b"a/" + name),
            _spelt_for_git(b"b/" + name),
        )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
