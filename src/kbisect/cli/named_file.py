"""A result whose path the user gives. That may lead through a link, or be a stream such as /dev/stdout."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import click

from kbisect.cli.results import WRITTEN, require_free, require_writable, save
from kbisect.report.screen import shown
from kbisect.workspace import outputs

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}


def make_way(paths: Mapping[str, Path], out: Path | None) -> None:
    """`paths` are by their option. Nothing is deleted unless all of them can be had."""
    files = {option: _target(path) for option, path in paths.items() if not _is_stream(path)}
    taken = {_target(out) / name for names in WRITTEN.values() for name in names} if out else set()
    for option, file in files.items():
        if file in taken:
            raise click.ClickException(f"{shown(file)} would hold two results. Give another {option}.")
        taken.add(file)
        if not _is_empty(file):
            require_free([file], option)
        require_writable(file.parent)
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
        outputs.discard(file)


def deliver(path: Path, data: bytes) -> None:
    if (descriptor := _descriptor(path)) is not None:
        # Opened anew, a file that the shell redirects it to would be written from another position.
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
    elif _is_stream(path):
        path.write_bytes(data)
    elif _is_empty(file := _target(path)):
        outputs.fill(file, data)
    else:
        save(file, data)


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _descriptor(path: Path) -> int | None:
    found = _DESCRIPTOR.fullmatch(str(path))
    return int(found[1]) if found else _STANDARD.get(str(path))


def _is_stream(path: Path) -> bool:
    return _descriptor(path) is not None or path.is_char_device() or path.is_fifo()


def _is_empty(file: Path) -> bool:
    """As mktemp leaves it. Filling it loses nothing."""
    return file.is_file() and not file.stat().st_size
