"""Reads a unified diff as people pass them on: mailed, quoted, pasted from a page."""

import re
from dataclasses import dataclass, field

MAX_BYTES = 4 << 20

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


class BadDiff(Exception):
    pass


@dataclass
class Hunk:
    start: int  # a hint only: lines shift
    lines: list[tuple[str, str]] = field(default_factory=list)  # a sign, and the text after it


@dataclass
class FileDiff:
    old_name: str
    name: str
    hunks: list[Hunk] = field(default_factory=list)


def parse_diff(data: bytes) -> list[FileDiff]:
    if len(data) > MAX_BYTES:
        raise BadDiff(f"it is larger than {MAX_BYTES >> 20} MB")
    if b"\0" in data:
        raise BadDiff("it is not UTF-8 text (UTF-16, as PowerShell's > writes?). Save it as UTF-8")
    lines = _tidied(data.decode("utf-8-sig", errors="surrogateescape"))
    files: list[FileDiff] = []
    for number, line in enumerate(lines):
        if line.startswith("+++ ") and number and lines[number - 1].startswith("--- "):
            files.append(FileDiff(_name(lines[number - 1]), _name(line)))
        elif (header := _HUNK.match(line)) and files:
            files[-1].hunks.append(_hunk(header, lines[number + 1 :]))
    if not any(each.hunks for each in files):
        raise BadDiff("it holds no unified diff (lines that start with ---, +++ and @@)")
    return files


def _tidied(text: str) -> list[str]:
    text = re.sub(r"\x1b\[[\d;]*m|\u200b", "", re.sub("[\u00a0\u202f\u2007]", " ", text))
    lines = [line.rstrip(" \t") for line in re.split(r"\r*\n|\r", text)]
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
    return header[4:].partition("\t")[0].strip().strip('"').replace("\\", "/")


def _hunk(header: re.Match[str], following: list[str]) -> Hunk:
    hunk, old, new = Hunk(int(header[1])), int(header[2] or 1), int(header[3] or 1)
    for line in following:
        if (old <= 0 and new <= 0) or line.startswith(("@@ ", "diff ", "```")):
            break
        if not line.startswith("\\"):
            sign = line[0] if line.startswith(("+", "-")) else " "
            hunk.lines.append((sign, line[1:] if line.startswith(sign) else line))
            old, new = old - (sign != "+"), new - (sign != "-")
    # Editors drop blank context at the end; anything else that is missing may be part of the change.
    if old != new or old > 3:
        raise BadDiff(
            f"the hunk at line {header[1]} is cut short or wrapped: its lines do not add up to its header"
        )
    return hunk
