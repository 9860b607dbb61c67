"""Shows a compiler a patch that is not in the sources."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kbisect.model import Files
from kbisect.support import preloads


class Overlay:
    def __init__(self, files: Files, folder: Path) -> None:
        self._files = files
        self._copies = {
            file: folder / f"{status.st_dev}-{status.st_ino}" for file in files for status in [file.stat()]
        }
        for file, copy in self._copies.items():
            copy.write_bytes(files[file])
        link = preloads.linked_into(folder, Path(__file__).with_suffix(".c"))
        self.variables = {**preloads.for_a_build(str(link)), "KBISECT_OVERLAY": str(folder)}

    @property
    def files_read(self) -> Files:
        """A compiler that opens files in another way has read the sources as they are."""
        return {
            file: self._files[file]
            for file, copy in self._copies.items()
            if copy.with_suffix(".read").exists()
        }


@contextmanager
def overlay_of(files: Files) -> Iterator[Overlay]:
    with tempfile.TemporaryDirectory(prefix="kbisect-") as folder:
        yield Overlay(files, Path(folder))
