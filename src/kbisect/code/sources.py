"""The text of one variant of the project."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.code import source
from kbisect.code.editable import refusal_of
from kbisect.code.source import Source
from kbisect.code.toolkit import Toolkit
from kbisect.model import Refusal


@dataclass(frozen=True)
class Sources:
    """Rules and diffs read this and never the disk, which may hold another variant."""

    root: Path
    toolkit: Toolkit
    files: Sequence[Path]  # the user's CUDA files, the headers that they include, and Python modules
    contents: Callable[[Path], bytes | None]  # of any file; None if there is none

    def read(self, file: str | Path | None) -> Source | None:
        data = self.contents(Path(file)) if file else None
        return source.parse(Path(file), data) if file and data is not None else None

    @cached_property
    def with_device_code(self) -> list[Source]:
        files = (file for file in self.files if source.DEVICE_CODE.search(self.contents(file) or b""))
        return [text for text in map(self.read, files) if text]

    def refusal(self, file: str) -> Refusal | None:
        """Why no patch may reach it."""
        return refusal_of(file, self.root, self.toolkit)

    def may_edit(self, file: str | None) -> bool:
        return file is not None and not self.refusal(file)
