"""The user's checkout and how other versions differ from it, with each submodule taken as its files."""

import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kbisect.model import Entry
from kbisect.support.entries import reserved_folders
from kbisect.workspace.git.repository import SUBMODULE, Item, Repository
from kbisect.workspace.git.stores import Snapshot, Stores, is_checked_out


@dataclass(frozen=True)
class Blob:
    item: Item
    snapshot: Snapshot = field(compare=False)

    def contents(self) -> bytes:
        return self.snapshot.repository.contents(self.item.id)


class Edit(NamedTuple):
    old: Blob | None
    new: Blob | None

    @property
    def letter(self) -> str:
        """Git's, for what happened to the file."""
        return "A" if not self.old else "D" if not self.new else "M"


class Bump(NamedTuple):
    """A submodule that is moved, added or removed."""

    path: str
    old: str | None
    new: str | None


class Difference(NamedTuple):
    files: dict[str, Edit]
    bumps: list[Bump]


class Checkout:
    """Make it before anything is laid over the user's files."""

    def __init__(self, repository: Repository) -> None:
        self.repository, self.root, self.stores = repository, repository.root, Stores(repository)
        self.hidden: set[str] = set()  # edited, though git is told not to look
        self.sparse: set[str] = set()  # that a sparse checkout leaves out
        self.uninitialized: dict[str, str] = {}  # each submodule's path and name
        # In this, a submodule's entry names the tree of its files as the user has them.
        self.own = self._as_it_is(repository, "")
        self.left_empty = dict(self.uninitialized)  # in other versions too

    def _as_it_is(self, repository: Repository, prefix: str) -> Snapshot:
        work, trees = repository.work(), {}
        self.hidden.update(prefix + name for name in work.hidden)
        self.sparse.update(prefix + name for name in work.sparse)
        for path in repository.submodules(work.tree):
            if is_checked_out(folder := repository.root / path):
                trees[path] = self._as_it_is(self.stores.opened(folder), f"{prefix}{path}/").tree
            else:
                trees[path] = repository.empty_tree
                name, _ = Snapshot(repository, work.tree).declared(path)
                self.uninitialized[prefix + path] = prefix + name
        return Snapshot(repository, repository.with_submodules(work.tree, trees), prefix)

    def at(self, tree: str) -> Snapshot:
        return Snapshot(self.repository, tree)

    def compare(self, old: Snapshot | None, new: Snapshot | None) -> Difference:
        """Raises Absent."""
        blobs: tuple[dict[str, Blob], dict[str, Blob]] = {}, {}
        bumps = list(self._gather((old, new), blobs))
        # A file is the same if only its repository is another.
        edits = {
            name: Edit(blobs[0].get(name), blobs[1].get(name)) for name in sorted({*blobs[0], *blobs[1]})
        }
        return Difference({name: each for name, each in edits.items() if each.old != each.new}, bumps)

    def _gather(
        self, sides: tuple[Snapshot | None, Snapshot | None], blobs: tuple[dict[str, Blob], dict[str, Blob]]
    ) -> Iterator[Bump]:
        old, new = sides
        if old and new and old.repository is not new.repository:
            yield from self._gather((old, None), blobs)
            yield from self._gather((None, new), blobs)
            return
        if not (either := old or new):
            return
        trees = (each.tree if each else either.repository.empty_tree for each in sides)
        for name, items in either.repository.differences(*trees).items():
            for side, item, found in zip(sides, items, blobs, strict=True):
                if side and item and item.mode != SUBMODULE:
                    found[side.prefix + name] = Blob(item, side)
            before, after = (each.id if each and each.mode == SUBMODULE else None for each in items)
            if before or after:
                yield Bump(either.prefix + name, before, after)
                yield from self._gather(
                    (self._inside(old, name, before), self._inside(new, name, after)), blobs
                )

    def _inside(self, outer: Snapshot | None, path: str, commit: str | None) -> Snapshot | None:
        if not outer or not commit or commit == outer.repository.empty_tree:
            return None
        if self.left_empty and (
            outer.prefix + path in self.left_empty
            or outer.prefix + outer.declared(path)[0] in self.left_empty.values()
        ):
            return None
        return self.stores.inside(outer, path, commit)

    def overlay(self, files: Mapping[str, Edit]) -> dict[Path, Entry | None]:
        """The new side of each."""
        files = {
            name: each for name, each in files.items() if not reserved_folders(self.root / name, self.root)
        }
        overlay: dict[Path, Entry | None] = {self.root / name: None for name in files}
        wanted = defaultdict(list)
        for name, (_, blob) in files.items():
            if blob:
                wanted[blob.snapshot].append(name.removeprefix(blob.snapshot.prefix))
        for snapshot, names in wanted.items():
            for name, entry in zip(names, snapshot.repository.entries(snapshot.tree, names), strict=True):
                file = self.root / snapshot.prefix / name
                overlay[file] = _like_its_own(entry, file)
        return overlay


def _like_its_own(entry: Entry | None, file: Path) -> Entry | None:
    """git knows only whether a file is executable; the rest of its mode stays as it is."""
    if entry and stat.S_ISREG(entry.mode) and file.is_file() and not file.is_symlink():
        own = file.stat().st_mode
        return entry if (own ^ entry.mode) & stat.S_IXUSR else entry._replace(mode=own)
    return entry
