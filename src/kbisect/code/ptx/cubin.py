"""How many registers ptxas gave each kernel, which only the machine code says."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from kbisect.code.ptx.fatbin import DamagedFatbin, cubins

_ATTRIBUTE = struct.Struct("<BBH")
_SIZED, _REGISTER_COUNT = 4, 0x2F


@lru_cache(maxsize=64)
def register_counts(image: bytes) -> dict[str, int]:
    """By mangled name. Of several cards' code the lowest counts, so that no launch is refused wrongly."""
    counts: dict[str, int] = {}
    with suppress(DamagedFatbin, ELFError, struct.error):  # the PTX runs all the same
        for cubin in cubins(image):
            for name, count in _counts_in(ELFFile(io.BytesIO(cubin))):
                counts[name] = min(count, counts.get(name, count))
    return counts


def _counts_in(cubin: ELFFile) -> Iterator[tuple[str, int]]:
    symbols, info = (cubin.get_section_by_name(name) for name in (".symtab", ".nv.info"))
    if not info or not isinstance(symbols, SymbolTableSection):
        return
    data, at = info.data(), 0
    while at < len(data):
        form, attribute, size = _ATTRIBUTE.unpack_from(data, at)
        at += _ATTRIBUTE.size
        if (form, attribute) == (_SIZED, _REGISTER_COUNT):
            symbol, count = struct.unpack_from("<II", data, at)
            yield symbols.get_symbol(symbol).name, count
        at += size * (form == _SIZED)
