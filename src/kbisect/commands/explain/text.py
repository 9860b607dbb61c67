"""A log as it is read: in pieces of bounded size, and without what CI, mail and terminals add to it."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, count
from operator import add
from typing import BinaryIO

from kbisect.commands.explain.legibility import Legibility, refuse_known_formats
from kbisect.commands.explain.prefixes import (
    Writer,
    may_be_same,
    split_at_prefixes,
    without_gitlab_marks,
    writer_of,
)
from kbisect.support.decoding import decoded

_PIECE, _CHUNK, _BEFORE, _AFTER = 4 << 20, 256 << 10, 4 << 10, 16 << 10  # bytes
_MAX_PREFIXES = 100_000  # in a piece: of very short lines, they take more memory than the text
_COLOUR = re.compile(rb"\x1b\[[\d;:?]*[A-Za-z]")
_SPELT_COLOUR = re.compile(rb"\^\[\[[\d;:]*[mK]")  # as gh prints them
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
# Beside a blank, a byte that was not read is most often Latin-1's no-break space.
_UNREAD_BLANKS = re.compile(r"\ufffd(?:(?<!\S\ufffd)\ufffd*+|(?<!\ufffd\ufffd)\ufffd*+(?!\S))")


@dataclass(frozen=True)
class Piece:
    """What lies between `start` and `end` is new. The rest is there to be read around it."""

    data: bytes
    start: int
    end: int
    offset: int  # of `data` in the log
    prefixed: list[int]  # the line feeds that a prefix followed, as offsets in the log
    prefixes: list[bytes]

    def line_at(self, position: int) -> str:
        """Of a very long one, only what is near."""
        first, last = self._line_bounds(position)
        return self.data[max(first, position - 200) : min(last, position + 300)].decode(errors="replace")

    def around(self, position: int) -> tuple[str, str]:
        """The text before the line at `position`, and from that line on, less other writers' lines."""
        line_start = self._line_bounds(position)[0]
        first, own = max(line_start, position - _BEFORE), self._writer_at(line_start)

        def own_text(start: int, end: int) -> str:
            lines = self.data[start:end].split(b"\n")
            starts = accumulate((len(line) + 1 for line in lines), initial=start)
            return "\n".join(
                line.decode(errors="replace").rstrip()
                for line, at in zip(lines, starts, strict=False)
                if not own or may_be_same(own, self._writer_at(at))
            )

        return own_text(max(first - _BEFORE, 0), first), own_text(first, position + _AFTER)

    def _writer_at(self, line_start: int) -> Writer:
        index = bisect_left(self.prefixed, line_feed := self.offset + line_start - 1)
        return writer_of(self.prefixes[index]) if self.prefixed[index : index + 1] == [line_feed] else ()

    def _line_bounds(self, position: int) -> tuple[int, int]:
        last = self.data.find(b"\n", position + 1, position + _AFTER)
        first = self.data.rfind(b"\n", max(position - _AFTER, 0), position + 1) + 1
        return first, last if last >= 0 else len(self.data)


def pieces(log: BinaryIO, legibility: Legibility) -> Iterator[Piece]:
    data, start, offset = bytearray(), 0, 0
    prefixed: list[int] = []
    prefixes: list[bytes] = []
    for block in _whole_lines(decoded(_chunks(log)), legibility):
        texts, more = split_at_prefixes(_plain(block))
        prefixed += map(add, accumulate(map(len, texts[:-1])), count(offset + len(data)))
        prefixes += more
        data += b"\n".join(texts)
        is_full = len(data) >= _PIECE or len(prefixes) >= _MAX_PREFIXES
        if is_full and (end := len(data) - _AFTER) > start + _BEFORE:
            yield Piece(bytes(data), start, end, offset, prefixed, prefixes)
            data, start, offset = data[end - _BEFORE :], _BEFORE, offset + end - _BEFORE
            kept = bisect_left(prefixed, offset)
            prefixed, prefixes = prefixed[kept:], prefixes[kept:]
    yield Piece(bytes(data) + b"\n", start, len(data) + 1, offset, prefixed, prefixes)


def _chunks(log: BinaryIO) -> Iterator[bytes]:
    refuse_known_formats(chunk := log.read(_CHUNK))
    yield chunk
    while len(chunk) == _CHUNK:  # reading on after the end would wait for a second Ctrl-D
        yield (chunk := log.read(_CHUNK))


def _whole_lines(texts: Iterable[str], legibility: Legibility) -> Iterator[str]:
    """Each block ends before a line's end, unless the line is very long."""
    rest = "\n"
    for text in texts:
        legibility.watch(text)
        text = rest + text
        near = max(len(text) - _AFTER, 0)
        cut = next((at for end in "\n\r" if (at := text.rfind(end, near)) >= 0), len(text))
        cut = near + len(text[near:cut].rstrip("\r"))
        yield text[:cut]
        rest = text[cut:]
    yield rest


def _plain(text: str) -> bytes:
    for fancy, plain in () if text.isascii() else _PLAINER.items():
        text = text.replace(fancy, plain)
    if "\ufffd" in text:
        text = _UNREAD_BLANKS.sub(lambda found: " " * len(found[0]), text)
    data = _COLOUR.sub(b"", text.encode().replace(b"\0", b""))
    data = without_gitlab_marks(_SPELT_COLOUR.sub(b"", data) if b"^" in data else data)
    # A terminal, or Windows, doubles the \r of a log that had one.
    for line_end in (b"\r\r\n", b"\r\n", b"\r") if b"\r" in data else ():
        data = data.replace(line_end, b"\n")
    return data
