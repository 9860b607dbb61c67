"""The PTX inside a fatbin, the container that nvcc embeds in a program."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import lz4.block
import zstandard

MAGIC = struct.pack("<I", 0xBA55ED50)
NEWEST_ARCHITECTURE = 80

_HEADER = struct.Struct("<IHHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _ZSTD, _LZ4 = 1, 0x8000, 0x2000


def ptx_texts(image: bytes) -> list[str]:
    """One text for each fatbin in `image` that has any. Any other image may be PTX modules themselves."""
    if not image.startswith(MAGIC):
        return re.split(r"(?m)^(?=[ \t]*\.version\s)", image.decode(errors="surrogateescape"))[1:]
    texts, start = [], 0
    while image.startswith(MAGIC, start):
        _, _, header_size, size = _HEADER.unpack_from(image, start)
        start += header_size + size
        if by_architecture := dict(_entries(image[start - size : start])):
            texts.append(by_architecture[best_architecture(list(by_architecture))])
    return texts


def best_architecture(offered: list[int]) -> int:
    """What a GPU of the CPU device's generation would pick, or else the nearest newer one."""
    return max((each for each in offered if each <= NEWEST_ARCHITECTURE), default=min(offered))


class Target(NamedTuple):
    architecture: int
    is_ptx: bool

    def __str__(self) -> str:
        return f"{'compute' if self.is_ptx else 'sm'}_{self.architecture}"

    def runs_on(self, card: int) -> bool:
        """PTX suits every later card; machine code only those of its own generation."""
        return self.architecture <= card and (self.is_ptx or self.architecture // 10 == card // 10)


def targets(image: bytes) -> set[Target]:
    """Of every fatbin in a section."""
    found = set()
    for header in re.finditer(re.escape(MAGIC + b"\x01\x00\x10\x00"), image):
        start, end = (
            header.start() + _HEADER.size,
            header.start() + _HEADER.size + _HEADER.unpack_from(image, header.start())[3],
        )
        while start < min(end, len(image) - _ENTRY.size):
            kind, header_size, size, _, architecture, _, _ = _ENTRY.unpack_from(image, start)
            found.add(Target(architecture, kind == _PTX))
            start += max(header_size + size, _ENTRY.size)
    return found


def _entries(body: bytes) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(body):
        kind, header_size, size, packed_size, architecture, flags, plain_size = _ENTRY.unpack_from(
            body, start
        )
        start += header_size + size
        if kind != _PTX:
            continue
        data = body[start - size : start]
        if flags & _ZSTD:
            data = zstandard.decompress(data[:packed_size], max_output_size=plain_size)
        elif flags & _LZ4:
            data = lz4.block.decompress(data[:packed_size], uncompressed_size=plain_size)
        yield architecture, data.rstrip(b"\0").decode(errors="surrogateescape")
