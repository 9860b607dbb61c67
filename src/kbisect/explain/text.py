"""A log as it is read: in pieces of bounded size, and without what CI, mail and terminals add to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

_PIECE, _BEFORE, _AFTER = 4 << 20, 4 << 10, 16 << 10  # bytes
_COLOUR = re.compile(rb"\x1b\[[\d;:?]*[A-Za-z]")
_PLAINER = {
    "\u00a0": " ",
    "\u202f": " ",
    "\u201c": '"',
    "\u201d": '"',
    "\u2018": "'",
    "\u2019": "'",
    "\u2026": "...",
    "\ufeff": "",
}
_RANK = r"\[\d+,\d+\]<std(?:out|err)>:|\[rank\d+\]:|\[\d+\](?= )|[ ]{0,3}\d{1,4}:(?!\d)"
_STAMP = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]? ?"
_PREFIX = re.compile(rf"(?:> ?)*(?:{_STAMP})?({_RANK})?")


@dataclass(frozen=True)
class Piece:
    """What lies between `start` and `end` is new. The rest is there to be read around it."""

    data: bytes
    start: int
    end: int
    offset: int  # of `data` in the log

    def line_at(self, position: int) -> str:
        """Of a very long one, only what is near."""
        first, last = self._line_bounds(position)
        return self.data[max(first, position - 200) : min(last, position + 300)].decode(errors="replace")

    def around(self, position: int) -> tuple[str, str]:
        """The text before the line at `position`, and from that line on. Other ranks' lines are left out."""
        first = max(self._line_bounds(position)[0], position - _BEFORE)
        before, after = (
            part.decode(errors="replace").split("\n")
            for part in (self.data[max(first - _BEFORE, 0) : first], self.data[first : position + _AFTER])
        )
        own, text = _split(after[0])
        gap = " " * bool(own and text.startswith(" "))  # some launchers put one after the label

        def cleaned(lines: list[str]) -> str:
            return "\n".join(
                text.removeprefix(gap).rstrip()
                for rank, text in map(_split, lines)
                if not own or rank in (own, "")
            )

        return cleaned(before), cleaned(after)

    def _line_bounds(self, position: int) -> tuple[int, int]:
        last = self.data.find(b"\n", position + 1, position + _AFTER)
        return self.data.rfind(
            b"\n", max(position - _AFTER, 0), position + 1
        ) + 1, last if last >= 0 else len(self.data)


def pieces(log: BinaryIO) -> Iterator[Piece]:
    data, start, offset = b"\n", 0, 0
    while more := log.read(_PIECE):
        data += _plain(more + log.readline(_AFTER))
        if (end := len(data) - _AFTER) > start + _BEFORE:
            yield Piece(data, start, end, offset)
            data, start, offset = data[end - _BEFORE :], _BEFORE, offset + end - _BEFORE
    yield Piece(data + b"\n", start, len(data) + 1, offset)


def without_prefix(line: str) -> str:
    return _split(line)[1]


def _plain(data: bytes) -> bytes:
    data = _COLOUR.sub(b"", data.replace(b"\0", b""))
    # A terminal, or Windows, doubles the \r of a log that had one.
    for line_end in (b"\r\r\n", b"\r\n", b"\r") if b"\r" in data else ():
        data = data.replace(line_end, b"\n")
    for fancy, plain in () if data.isascii() else _PLAINER.items():
        data = data.replace(fancy.encode(), plain.encode())
    return data


def _split(line: str) -> tuple[str, str]:
    """The rank's label, and the text."""
    found = _PREFIX.match(line)
    assert found
    return (found[1] or "").strip().replace("stderr", "stdout"), line[found.end() :]
