"""Reads a unified diff as people pass them on: mailed, quoted, pasted from a page."""

import os
import re
from dataclasses import dataclass, field

MAX_BYTES = 4 << 20

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_QUOTED = re.compile(r'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+)"')  # as git spells an unusual name
_OPPOSITE = {"+": "-", "-": "+", " ": " "}


class BadDiff(Exception):
    pass


@dataclass
class Hunk:
    start: int  # the number of lines above it. A hint only: lines shift
    new_start: int
    lines: list[tuple[str, str]] = field(default_factory=list)  # a sign, and the text with its line end

    def reversed(self) -> "Hunk":
        return Hunk(self.new_start, self.start, [(_OPPOSITE[sign], text) for sign, text in self.lines])


@dataclass
class FileDiff:
    old_name: str
    name: str
    hunks: list[Hunk] = field(default_factory=list)


def parse_diff(data: bytes, tidies: bool = True) -> list[FileDiff]:
    """Unless it `tidies`, every byte counts, and a diff that shows signs of travel is refused."""
    if len(data) > MAX_BYTES:
        raise BadDiff(f"it is larger than {MAX_BYTES >> 20} MB")
    if b"\0" in data:
        raise BadDiff("it is not UTF-8 text (UTF-16, as PowerShell's > writes?). Save it as UTF-8")
    text = data.decode("utf-8-sig", errors="surrogateescape")
    lines = _tidied(text) if tidies else text.split("\n")
    files: list[FileDiff] = []
    number = 0
    while number < len(lines):
        line, number = lines[number], number + 1
        if line.startswith("+++ ") and number > 1 and lines[number - 2].startswith("--- "):
            if line.endswith(("\r", " ")):
                raise BadDiff("its line ends were changed")
            files.append(FileDiff(_name(lines[number - 2]), _name(line)))
        elif (header := _HUNK.match(line)) and files:
            hunk, number = _hunk(header, lines, number)
            files[-1].hunks.append(hunk)
    if not any(each.hunks for each in files):
        raise BadDiff("it holds no unified diff (lines that start with ---, +++ and @@)")
    return files


def _tidied(text: str) -> list[str]:
    text = re.sub(r"\x1b\[[\d;]*m|\u200b", "", re.sub("[\u00a0\u202f\u2007]", " ", text))
    lines = [line.rstrip(" \t") for line in re.split(r"(?<!\r)\r++\n|[\r\n]", text)]
    # Whatever stands before the first header, mail's quoting or an indent, stands before every line.
    if prefix := next((found[1] for line in lines if (found := re.match(r"([>| \t]*)\+\+\+ \S", line))), ""):
        lines = [
            line.removeprefix(prefix)
            if line.startswith(prefix)
            else ""
            if line.strip() in ("", prefix.strip())
            else line
            for line in lines
        ]
    header = next((number for number, line in enumerate(lines) if line.startswith("+++ ")), 0)
    is_double_spaced = header >= 2 and not lines[header - 1].strip() and lines[header - 2].startswith("--- ")
    return lines[header % 2 :: 2] if is_double_spaced else lines


def _name(header: str) -> str:
    if quoted := _QUOTED.match(header, 4):
        return os.fsdecode(os.fsencode(quoted[1]).decode("unicode_escape").encode("latin-1"))
    if header.endswith(" \t"):  # git's way to keep a name's last space
        return header[4:-1]
    return header[4:].partition("\t")[0].strip().strip('"').replace("\\", "/")


def _hunk(header: re.Match[str], lines: list[str], number: int) -> tuple[Hunk, int]:
    """From line `number` on. Also returns the number of the first line after it."""
    start, old, new_start, new = map(int, header.groups("1"))
    hunk = Hunk(start - bool(old), new_start - bool(new))
    while number < len(lines):
        if (line := lines[number]).startswith("\\"):  # No newline at end of file
            hunk.lines[-1:] = [(sign, text.removesuffix("\n")) for sign, text in hunk.lines[-1:]]
        elif (old <= 0 and new <= 0) or line.startswith(("@@ ", "diff ", "```")):
            break
        else:
            sign = line[0] if line.startswith(("+", "-")) else " "
            hunk.lines.append((sign, line.removeprefix(sign) + "\n"))
            old, new = old - (sign != "+"), new - (sign != "-")
        number += 1
    # Editors drop blank context at the end; anything else that is missing may be part of the change.
    if old != new or old > 3:
        raise BadDiff(
            f"the hunk at line {header[1]} is cut short or wrapped: its lines do not add up to its header"
        )
    return hunk, number
