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
_PTX, _CUBIN = 1, 2
_ZSTD, _LZ4, _ONE_CARD, _ONE_FAMILY = 0x8000, 0x2000, 0x100000, 0x200000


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
    suffix: str = ""  # a: for that card alone; f: for its family
    isa: tuple[int, int] = (0, 0)  # of PTX

    def __str__(self) -> str:
        return f"{'compute' if self.is_ptx else 'sm'}_{self.architecture}{self.suffix}"

    def runs_on(self, card: int) -> bool:
        """Plain PTX suits every later card; machine code only those of its own generation."""
        if self.suffix == "a":
            return self.architecture == card
        return self.architecture <= card and (
            (self.is_ptx and not self.suffix) or self.architecture // 10 == card // 10
        )

    @property
    def cuda_version(self) -> tuple[int, int] | None:
        """The first that knows its PTX. PTX 8.5 served both 12.5 and 12.6."""
        major, minor = self.isa
        return (major + 4, minor + (major == 8 and minor > 5)) if self.is_ptx and major >= 7 else None


def modules(image: bytes) -> list[frozenset[Target]]:
    """The targets of each fatbin in a section. The one with no kernels that linking adds is left out."""
    found = []
    for header in re.finditer(re.escape(MAGIC + b"\x01\x00\x10\x00"), image):
        start = header.start() + _HEADER.size
        end, targets = start + _HEADER.unpack_from(image.ljust(start), header.start())[3], set()
        while start < min(end, len(image) - _ENTRY.size):
            kind, header_size, size, _, architecture, flags, _ = _ENTRY.unpack_from(image, start)
            minor, major = struct.unpack_from("<HH", image, start + 24)
            suffix = "a" if flags & _ONE_CARD else "f" if flags & _ONE_FAMILY else ""
            following = start + max(header_size + size, _ENTRY.size)
            if kind == _PTX or (
                kind == _CUBIN and (flags & (_ZSTD | _LZ4) or image.find(b".text.", start, following) >= 0)
            ):
                targets.add(Target(architecture, kind == _PTX, suffix, (major, minor)))
            start = following
        found += [frozenset(targets)] if targets else []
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
