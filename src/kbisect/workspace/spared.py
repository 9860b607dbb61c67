"""Copies of the files that the build of another version may write over. The watchdog uses it too."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from kbisect.support.entries import clear, files_in, put, read_entry, reserved_folders


class Spared:
    """Those that a build is likely to write are put back. The user may have edited others: a copy stays."""

    def __init__(self, root: Path, state: Path) -> None:
        self._root, self._state = root, state.resolve()
        self._likely, self._others = self._state / "spared", self._state / "spared-others"

    def add(self, files: Iterable[Path], is_likely: bool) -> None:
        """The first copy of each is the user's, and stays."""
        folder = self._likely if is_likely else self._others
        for file in files:
            if not os.path.lexists(copy := folder / file.relative_to(self._root)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy2(file, folder.with_suffix(".new"))).replace(copy)

    def put_back(self, is_built: bool) -> list[str]:
        """Unless the user's own version has been built since, its next build may write over them again."""
        kept, warnings = self._state / f"kept-{time.time_ns()}", []
        copies = self._copies_in(self._likely)
        if overwritten := _changed(copies):
            for file in overwritten:
                # It could be an edit that was made meanwhile.
                put(kept / "found" / file.relative_to(self._root), read_entry(file))
                clear(file, entry := read_entry(copies[file]))
                put(file, entry, is_lasting=True)
            warnings.append(
                f"The build wrote over {_listed(overwritten)}. Yours is back. "
                f"What the build wrote is in {kept}/found."
            )
        if copies and not is_built:
            kept.mkdir(exist_ok=True)
            self._likely.rename(kept / "yours")
            warnings.append(f"Your next build may remake {_listed(list(copies))}. A copy is in {kept}/yours.")
        others = self._copies_in(self._others)
        if changed := _changed(others):
            for file in changed:
                put(kept / "before" / file.relative_to(self._root), read_entry(others[file]), is_lasting=True)
            warnings.append(
                f"{_listed(changed)} changed while other versions were built. If that was not you, "
                f"what you had is in {kept}/before."
            )
        for folder in (self._likely, self._others):
            shutil.rmtree(folder, ignore_errors=True)
        return warnings

    def is_likely(self, file: Path) -> bool:
        return file.is_relative_to(self._root) and (self._likely / file.relative_to(self._root)).exists()

    def is_overwritten(self) -> bool:
        return bool(_changed(self._copies_in(self._likely)))

    def _copies_in(self, folder: Path) -> dict[Path, Path]:
        """Oldest first, so that they come back in the order in which they were made."""
        copies = sorted(files_in(folder), key=lambda each: each.lstat().st_mtime_ns)
        found = {self._root / each.relative_to(folder): each for each in copies}
        return {file: copy for file, copy in found.items() if not reserved_folders(file, self._root)}


def _changed(copies: dict[Path, Path]) -> list[Path]:
    return [file for file, copy in copies.items() if read_entry(file) != read_entry(copy)]


def _listed(files: list[Path]) -> str:
    return f"{files[0]}" + f" and {len(files) - 1} more" * (len(files) > 1)
