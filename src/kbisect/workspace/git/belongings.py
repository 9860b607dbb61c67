"""The user's files of which git has no copy. No other version is ever laid over them."""

import os
from collections.abc import Iterator
from pathlib import Path

from kbisect.workspace.git.checkout import Checkout


class Belongings:
    """As they are when this is made: what a build adds later is not among them."""

    def __init__(self, checkout: Checkout) -> None:
        self._hidden = checkout.hidden
        tracked = checkout.compare(None, checkout.own).files
        self._names = {name for name in _names_under(checkout.root) if name not in tracked} | self._hidden
        self._within: dict[str, str] = {}  # one for each folder that holds any
        for name in sorted(self._names):
            folder = name
            while (folder := folder.rpartition("/")[0]) and folder not in self._within:
                self._within[folder] = name

    def in_the_way_of(self, name: str) -> str | None:
        """At that very path, where one of its folders belongs, or in a folder of its name."""
        places = (name, *map(str, Path(name).parents))
        return next((each for each in places if each in self._names), self._within.get(name))

    def title(self, name: str) -> str:
        if name in self._hidden:
            return f"{name}, whose edits git is told to overlook"
        return f"untracked {'folder' if name.endswith('/') else 'file'} {name}"

    def remedy(self, name: str) -> str:
        if name in self._hidden:
            return "Take off its assume-unchanged or skip-worktree mark with git update-index."
        return "Move it away, or delete it if your build makes it."


def _names_under(root: Path, prefix: str = "") -> Iterator[str]:
    """Files, links and git folders; and empty folders, with a slash at the end."""
    try:
        entries = list(os.scandir(root / prefix))
    except OSError:  # unreadable, so nothing is written there either
        entries = []
    if not entries:
        yield prefix
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and entry.name not in (".git", ".kbisect"):
            yield from _names_under(root, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name
