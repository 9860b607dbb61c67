"""What `pip install .` has copied from the user's tree is still the user's code."""

import csv
import json
import os
import sys
from functools import cache
from glob import escape, glob
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import NamedTuple
from urllib.parse import unquote

from _kbisect.extensions import desk


class Copy(NamedTuple):
    project: Path
    name: str  # its path within site-packages


def copy_at(path: str) -> Copy | None:
    terms = desk.terms()
    return _copies(terms.root).get(path) if terms else None


@cache
def _copies(root: Path) -> dict[str, Copy]:
    found = {}
    for folder in filter(os.path.isabs, sys.path):
        for note in map(Path, glob(f"{escape(folder)}/*.dist-info/direct_url.json")):
            told = json.loads(note.read_bytes())
            project = Path(unquote(told["url"].removeprefix("file://"))).resolve()
            is_copied = "dir_info" in told and not told["dir_info"].get("editable")
            if is_copied and project.is_relative_to(root) and (record := note.with_name("RECORD")).exists():
                for name, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
                    for spelling in (folder, os.path.realpath(folder)):
                        found[os.path.join(spelling, name)] = Copy(project, name)
    return found


def _original_of(copy: Copy) -> Path | None:
    """Packages stand in the project's folder, or in one such as src."""
    folders = [copy.project, *sorted(each for each in copy.project.iterdir() if each.name != "build")]
    return next(filter(os.path.isfile, (each / copy.name for each in folders)), None)


def attach() -> None:
    """A module keeps its place beside its libraries, but runs the text that the tree has now."""
    get_code = SourceFileLoader.get_code

    def get_current_code(self: SourceFileLoader, name: str) -> CodeType | None:
        if (copy := copy_at(self.path)) and (original := _original_of(copy)):
            return self.source_to_code(original.read_bytes(), str(original))
        return get_code(self, name)

    setattr(SourceFileLoader, "get_code", get_current_code)  # noqa: B010
