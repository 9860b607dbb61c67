"""Compiles the recorder, and reads what it wrote."""

import ctypes
import re
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from kbisect.code import symbols
from kbisect.devices import codec
from kbisect.devices.host_stack import HostStacks
from kbisect.devices.messages import LaunchSite
from kbisect.model import Launch
from kbisect.support import tools
from kbisect.support.cache import cached, digest

_NATIVE = Path(__file__).parent / "native"
_OURS = re.compile(r"/lib(kbisect-recorder|cuda|cudart|c|stdc\+\+)\.so")
_DEFAULT_STREAMS = (0, 1)  # CUDA's legacy stream has two handles
_C_FORMS: dict[object, str] = {
    ctypes.c_uint64: "uint64_t {};",
    ctypes.c_uint32: "uint32_t {};",
    ctypes.c_int32: "int32_t {};",
    ctypes.c_double: "double {};",
    ctypes.c_uint32 * 3: "uint32_t {}[3];",
}


class _Record(ctypes.Structure):
    """One launch in the mapped file. The recorder's struct is written from this."""

    _fields_ = (
        ("number", ctypes.c_uint64),
        ("stream", ctypes.c_uint64),
        ("began", ctypes.c_double),
        ("site", ctypes.c_uint32),
        ("thread", ctypes.c_int32),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("error", ctypes.c_int32),
        ("has_returned", ctypes.c_uint32),
    )


@dataclass(frozen=True)
class Recorded:
    launch: Launch
    error: int
    running_for: float | None  # seconds, if the call has not returned


@cache
def recorder() -> Path:
    sources = (path.read_bytes() for path in (Path(__file__), *sorted(_NATIVE.iterdir())))
    return cached(f"runtime/{digest(codec.fingerprint(), *sources)}/libkbisect-recorder.so", _compile)


def _compile(out: Path) -> None:
    codec.write_header(out.parent)
    members = "".join(_C_FORMS[kind].format(name) for name, kind, *_ in _Record._fields_)
    (out.parent / "record.h").write_text(f"namespace kb {{ struct Record {{ {members} }}; }}\n")
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"]
    # Stripped, lest its wrappers be taken for a static runtime.
    links = ["-s", "-Wl,-Bsymbolic", "-static-libstdc++", "-Wl,--exclude-libs,ALL", "-ldl", "-pthread"]
    tools.output_of(
        ["g++", *flags, "-I", out.parent, _NATIVE / "recorder.cc", codec.compiled(), "-o", out, *links]
    )


def read_launches(records: Path) -> list[Recorded]:
    """The latest launches of one process, the latest from each call chain, and the first that failed."""
    # The process may be running, so its sites are read last: then each record has its own.
    data = records.read_bytes()
    lines = records.with_suffix(".sites").read_bytes().rpartition(b"\n")[0]
    sites, stacks = msgspec.json.Decoder(LaunchSite).decode_lines(lines), HostStacks(_OURS)
    for index, site in enumerate(sites):
        stacks.add(index, site.stack)
    kernel_of = cache(symbols.kernel_of)
    table = (_Record * (len(data) // ctypes.sizeof(_Record))).from_buffer_copy(data)
    rows = {row.number: row for row in table if row.number}
    streams = dict.fromkeys(_DEFAULT_STREAMS, 0)
    found = []
    for number, row in sorted(rows.items()):
        kernel = kernel_of(sites[row.site].kernel)
        chain = stacks.chain(row.site, kernel.name)
        stream = streams.setdefault(row.stream, len(streams) - 1)
        grid, block = tuple(row.grid), tuple(row.block)
        launch = Launch(number, "launch", kernel.name, chain, kernel, grid, block, stream, thread=row.thread)
        found.append(Recorded(launch, row.error, None if row.has_returned else time.monotonic() - row.began))
    return found
