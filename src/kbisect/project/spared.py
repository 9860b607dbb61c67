"""Copies of the files that the build of another version may write over. The watchdog uses it too."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from kbisect.project.entries import clear, files_in, put, read_entry, reserved_folders


class Spared:
    def __init__(self, root: Path, state: Path) -> None:
        self._root, self._folder = root, state.resolve() / "spared"

    def add(self, files: Iterable[Path]) -> None:
        """The first copy of each is the user's, and stays."""
        for file in files:
            if not os.path.lexists(copy := self._folder / file.relative_to(self._root)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy2(file, self._folder.with_suffix(".new"))).replace(copy)

    def put_back(self, is_built: bool) -> list[str]:
        """Unless the user's own version has been built since, its next build may write over them again."""
        copies = {self._root / each.relative_to(self._folder): each for each in files_in(self._folder)}
        kept = self._folder.with_name(f"kept-{time.time_ns()}")
        changed = [
            file
            for file in sorted(copies, key=lambda each: copies[each].lstat().st_mtime_ns)
            if read_entry(file) != read_entry(copies[file]) and not reserved_folders(file, self._root)
        ]
        for file in changed:
            # It could be an edit that was made meanwhile.
            put(kept / "found" / file.relative_to(self._root), read_entry(file))
            clear(file, entry := read_entry(copies[file]))
            put(file, entry, is_lasting=True)
        warnings = []
        if changed:
            warnings.append(
                f"The build wrote over {_listed(changed)}. Yours is back; what it wrote is in {kept}/found."
            )
        if copies and not is_built:
            kept.mkdir(exist_ok=True)
            self._folder.rename(kept / "yours")
            warnings.append(f"Your next build may remake {_listed(list(copies))}. A copy is in {kept}/yours.")
        shutil.rmtree(self._folder, ignore_errors=True)
        return warnings


def _listed(files: list[Path]) -> str:
    return f"{files[0]}" + f" and {len(files) - 1} more" * (len(files) > 1)
