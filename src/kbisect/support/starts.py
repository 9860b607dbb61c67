"""Watches which programs a script or a build starts, and how."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from kbisect.support import preloads
from kbisect.support.shell import variables_of

_RECORDER = Path(__file__).with_suffix(".c")
_END = b"\0end\0"


class Start(NamedTuple):
    program: Path
    directory: Path
    words: tuple[str, ...]  # the first is the name that it was called by
    environment: Mapping[str, str]
    response_files: Mapping[str, str]  # the text of each, by the name that an argument gives it


def starts_during(run: Callable[[dict[str, str]], object]) -> list[Start]:
    """In order. `run` must add the variables that it is given to the environment."""
    with tempfile.TemporaryDirectory(prefix="kbisect-") as scratch:
        link = preloads.linked_into(Path(scratch), _RECORDER)
        (folder := Path(scratch) / "starts").mkdir()
        run({"LD_PRELOAD": str(link), "KBISECT_STARTS": str(folder)})
        # A child that was killed, or that lives on, may not have finished its note.
        notes = (path.read_bytes() for path in sorted(folder.iterdir()))
        return [_read(note.removesuffix(_END)) for note in notes if note.endswith(_END)]


def _read(note: bytes) -> Start:
    program, directory, count, *rest = os.fsdecode(note).split("\0")
    words, rest = tuple(rest[: int(count)]), rest[int(count) :]
    end = 2 * rest[::2].index("")
    texts = dict(zip(rest[:end:2], rest[1:end:2], strict=True))
    return Start(Path(program), Path(directory), words, variables_of(rest[end + 1 :]), texts)
