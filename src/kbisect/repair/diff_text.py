"""Tidies a unified diff as people pass them on: mailed, quoted, pasted from a page."""

import re
from pathlib import Path
from typing import NamedTuple

from kbisect.code.diffs import name_in_header
from kbisect.support.decoding import read_text

_MAX_BYTES = 4 << 20
_HEADERS = re.compile(rb"^--- (.*)\n\+\+\+ (.*)\n(?=@@ )", re.M)


class BadDiff(Exception):
    """The message says why it does not apply."""


class Reading(NamedTuple):
    text: bytes
    is_tidied: bool


class FileDiff(NamedTuple):
    old_name: str
    name: str
    preamble: bytes  # the lines above its names
    hunks: bytes  # and whatever follows them, up to the next file's names


def readings_of(path: Path) -> list[Reading]:
    """In the order to try them: to the letter, unless it shows signs of travel, and then tidied."""
    if path.stat().st_size > _MAX_BYTES:
        raise BadDiff(f"it is larger than {_MAX_BYTES >> 20} MB")
    try:
        text = read_text(path, errors="surrogateescape")  # the sources need not be UTF-8
    except UnicodeError:
        raise BadDiff("its text is damaged. Save it as UTF-8") from None
    tidied = Reading(_tidied(text).encode(errors="surrogateescape"), True)
    if re.search(r"^(diff .*\r|\+\+\+ .*[\r ]|--- .*\n\n\+\+\+ .*)$", text, re.M):
        return [tidied]
    return [Reading(text.encode(errors="surrogateescape"), False), tidied]


def by_file(text: bytes) -> list[FileDiff]:
    parts = _HEADERS.split(text)
    if len(parts) == 1:
        raise BadDiff("it holds no unified diff (lines that start with ---, +++ and @@)")
    if re.search(rb"^@@ -\d", parts[0], re.M):
        raise BadDiff("the --- and +++ lines above its first hunk are missing or wrapped")
    return [
        FileDiff(name_in_header(parts[at]), name_in_header(parts[at + 1]), parts[at - 1], parts[at + 2])
        for at in range(1, len(parts), 3)
    ]


def _tidied(text: str) -> str:
    text = re.sub(r"\x1b\[[\d;]*m|\u200b", "", re.sub("[\u00a0\u202f\u2007]", " ", text))
    lines = re.split(r"(?<!\r)\r++\n|[\r\n]", text)
    # Whatever stands before the first header, mail's quoting or an indent, stands before every line.
    if prefix := next((found[1] for line in lines if (found := re.match(r"([>| \t]*)\+\+\+ \S", line))), ""):
        lines = ["" if line.rstrip() == prefix.rstrip() else line.removeprefix(prefix) for line in lines]
    header = next((number for number, line in enumerate(lines) if line.startswith("+++ ")), 0)
    is_double_spaced = header >= 2 and not lines[header - 1].strip() and lines[header - 2].startswith("--- ")
    return "\n".join(lines[header % 2 :: 2] if is_double_spaced else lines)
