"""Finds the files that a user's diff is for, and gives their patched contents."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kbisect.code.editable import out_of_bounds
from kbisect.code.sources import Sources
from kbisect.model import Candidate
from kbisect.repair.applying import applied
from kbisect.repair.diff_text import BadDiff, FileDiff, Reading, by_file, readings_of

_MAX_DEPTH = 64  # of the folders in a name that are looked at
_NO_EDIT = re.compile(
    rb"^((---|\+\+\+) /dev/null|(new|deleted) file mode |(rename|copy) from |index .*\n(GIT b|B)inary )", re.M
)


def candidate_from(path: Path, start: Path, sources: Sources, backwards: bool = False) -> Candidate:
    try:
        files = patched_files(path, start, sources.root, sources.files, sources.contents, backwards)
    except BadDiff as problem:
        return Candidate(path.name, {}, str(problem))
    return Candidate(path.name, files, summary="your own patch")


def patched_files(
    path: Path,
    start: Path,
    root: Path,
    known: Sequence[Path],
    contents: Callable[[Path], bytes | None],
    backwards: bool = False,
) -> dict[Path, bytes]:
    """All of the diff applies, or this raises BadDiff. A bare file name may be any of the `known`."""

    def files_by(reading: Reading) -> dict[Path, bytes]:
        if _NO_EDIT.search(reading.text):
            raise BadDiff("it adds or deletes a file, or changes a binary one, and only edits can be tried")
        files: dict[Path, bytes] = {}
        for diff in by_file(reading.text)[:: -1 if backwards else 1]:
            file = _locate(diff, start, root, known)
            if (data := files.get(file, contents(file))) is None:
                raise BadDiff(f"there is no file {diff.name}")
            files[file] = applied(diff, data, reading.is_tidied, backwards)
        return files

    *to_the_letter, tidied = readings_of(path)
    for reading in to_the_letter:
        with suppress(BadDiff):
            return files_by(reading)
    return files_by(tidied)


def _locate(diff: FileDiff, start: Path, root: Path, known: Sequence[Path]) -> Path:
    is_gits = diff.old_name.startswith("a/") and diff.name.startswith("b/")
    for name in (diff.name, diff.old_name):
        parts = [part for part in Path(name).parts[is_gits:][-_MAX_DEPTH:] if part.strip("/")]
        for tail in (Path(*parts[depth:]) for depth in range(len(parts))):
            options = [folder / tail for folder in (start, root) if os.path.isfile(folder / tail)][:1]
            options = options or [each for each in known if each.parts[-len(tail.parts) :] == tail.parts]
            if len(options) > 1:
                raise BadDiff(f"several files could be {name}")
            if options and (refusal := out_of_bounds(options[0], root)):
                raise BadDiff(f"{name} {refusal.brief}")
            if options:
                return options[0].resolve()
    raise BadDiff(f"there is no file {diff.name}")
