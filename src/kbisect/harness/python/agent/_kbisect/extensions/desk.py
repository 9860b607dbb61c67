"""Asks kbisect to build an extension. workspace/builds/extensions/desk.py is the other side."""

import json
import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from _kbisect import run

_POLL_SECONDS = 0.01

provided: dict[str, None] = {}  # the libraries that it has been given


class Terms(NamedTuple):
    folder: Path
    root: Path
    words: frozenset[str]  # of each setup.py
    toolkit: str | None


def terms() -> Terms | None:
    """Nothing if kbisect builds none for this test."""
    folder = os.environ.get("KBISECT_EXTENSIONS")
    return _terms_in(Path(folder)) if folder else None


@cache
def _terms_in(folder: Path) -> Terms:
    told = json.loads((folder / "terms.json").read_text())
    return Terms(folder, Path(told["root"]), frozenset(told["words"]), told["toolkit"])


def ask(terms: Terms, kind: str, **request: object) -> str | None:
    """The library to load. The process ends if that cannot be built."""
    draft = terms.folder / os.urandom(8).hex()
    draft.write_text(json.dumps({"type": kind, **request}))
    draft.replace(draft.with_suffix(".question"))
    while not (file := draft.with_suffix(".answer")).exists():
        time.sleep(_POLL_SECONDS)
    answer: dict[str, str | None] = json.loads(file.read_text())
    file.unlink()
    if problem := answer.get("problem"):
        run.give_up(problem)
    if library := answer["library"]:
        provided[library] = None
    return library
