"""The files that a source includes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kbisect.code import source

_INCLUDE = re.compile(rb"^\s*#\s*include\s*(?:[<\"]([^>\"\n]+)|(\w))", re.M)


class Includes:
    """Read from the text and matched by file name, so it errs towards too many."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._by_name[file.name].append(file)
        self._included_by = cache(self._read)

    def behind(self, unit: Path) -> set[Path]:
        found, pending = {unit}, [unit]
        while pending:
            fresh = set(self._included_by(pending.pop())) - found
            found |= fresh
            pending += fresh
        return found

    def _read(self, file: Path) -> list[Path]:
        includes = _INCLUDE.findall(file.read_bytes()) if file.is_file() else []
        names = [Path(name.decode(errors="surrogateescape")).name for name, _ in includes]
        if any(macro for _, macro in includes):
            names = [name for name in self._by_name if name.endswith(source.HEADER_SUFFIXES)]
        return [each for name in names for each in self._by_name.get(name, ())]
