"""Reads what the recorder wrote. The layout is that of native/log.h."""

import json
import os
import re
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from kbisect.code import source, symbols
from kbisect.model import CallChain, Kernel, Launch, Stack

_RECORD = struct.Struct("<QQdIi3I3IiI")
_OURS = re.compile(r"/lib(kbisect-recorder|cuda|cudart|c|stdc\+\+)\.so")
_DEFAULT_STREAMS = (0, 1)  # CUDA's legacy stream has two handles


@dataclass(frozen=True)
class Recorded:
    launch: Launch
    error: int
    running_for: float | None  # seconds, if the call has not returned


def read_launches(records: Path) -> list[Recorded]:
    """The latest launches of one process, the latest from each call chain, and the first that failed."""
    sites, symbolizer = list(_sites(records.with_suffix(".sites"))), symbols.Symbolizer()
    addresses = {address for _, chain, _ in sites for address in chain}

    def stack(kernel: str, chain: list[symbols.Address], python: Stack) -> Stack:
        symbolizer.learn(addresses)
        return source.outside_stubs(symbolizer.stack(chain), kernel) + python

    @cache
    def site(index: int) -> tuple[Kernel, CallChain]:
        symbol, chain, python = sites[index]
        kernel = symbols.kernel_of(symbol)
        return kernel, CallChain(partial(stack, kernel.name, chain, python))

    rows = {row[0]: row for row in _RECORD.iter_unpack(records.read_bytes()) if row[0]}
    streams = dict.fromkeys(_DEFAULT_STREAMS, 0)
    found = []
    for number, handle, began, index, thread, *shape, error, has_returned in sorted(rows.values()):
        kernel, chain = site(index)
        stream = streams.setdefault(handle, len(streams) - 1)
        grid, block = tuple(shape[:3]), tuple(shape[3:])
        launch = Launch(number, "launch", kernel.name, chain, kernel, grid, block, stream, thread=thread)
        found.append(Recorded(launch, error, None if has_returned else time.monotonic() - began))
    return found


def _sites(path: Path) -> Iterator[tuple[str, list[symbols.Address], Stack]]:
    for symbol, python, frames in re.findall(
        r"([^\0]*)\0([^\0]+)\0((?:[^\0]+\0)*)\0", os.fsdecode(path.read_bytes())
    ):
        places = re.findall(r"(\d+) ([^\0]+)", frames)
        chain = [(binary, int(offset)) for offset, binary in places if not _OURS.search(binary)]
        yield symbol, *symbols.split_chain(chain, json.loads(python))
