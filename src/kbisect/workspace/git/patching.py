"""Merges a change with the user's work by git, inside each submodule that it moves too."""

import os
import re
import shlex
import tempfile
from pathlib import Path

from kbisect.code.diffs import name_in_header
from kbisect.model import Overlay
from kbisect.support.entries import read_entry
from kbisect.support.errors import CannotJudge
from kbisect.workspace.git.belongings import Belongings
from kbisect.workspace.git.checkout import Checkout
from kbisect.workspace.git.repository import GitFailed, Repository
from kbisect.workspace.git.stores import Absent, Snapshot

_OLD_COMMIT = re.compile(rb"^--- (.+)\n\+\+\+ .*\n@@ .*\n-Subproject commit (\w+)", re.M)


def has_bump(patch: bytes, title: str) -> bool:
    """Raises if the patch tells of changes to a submodule that it does not hold."""
    if re.search(rb"^\+Subproject commit \w+-dirty|^Submodule .+ \w+\.{2,3}\w+.*:\r?\n  [<>] ", patch, re.M):
        raise CannotJudge(
            f"{title} lacks its changes to a submodule. Make it with: git diff --submodule=diff"
        )
    return bool(re.search(rb"^[-+]Subproject commit [0-9a-f]{40}", patch, re.M))


def overlay_of_commits(repository: Repository, base: str, tip: str, title: str) -> Overlay:
    merger = _Merger(repository, title)
    return merger.overlay(merger.with_commits(merger.checkout.own, base, tip))


def overlay_of_patch(repository: Repository, text: bytes, title: str) -> Overlay:
    merger = _Merger(repository, title)
    with tempfile.NamedTemporaryFile() as patch:
        Path(patch.name).write_bytes(text.rstrip(b"\n") + b"\n\n")  # a binary patch ends in a blank line
        return merger.overlay(merger.with_patch(merger.checkout.own, Path(patch.name)))


class _Merger:
    def __init__(self, repository: Repository, title: str) -> None:
        self.checkout, self._title = Checkout(repository), title
        self.checkout.left_empty.clear()  # the change may be the first to need one

    def with_commits(self, own: Snapshot, base: str, tip: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            patch = Path(folder) / "change.diff"
            options = ("-r", "-M", "--binary", "--full-index", "--ignore-submodules=none")
            own.repository.ask("diff-tree", *options, f"--output={patch}", base, tip)
            return self.with_patch(own, patch) if patch.stat().st_size else own.tree

    def with_patch(self, own: Snapshot, patch: Path) -> str:
        """Each submodule starts from where the patch expects it, and is then merged by itself."""
        repository = own.repository
        mine = repository.submodules(own.tree)
        expected = {path: each for path, each in _old_commits(patch.read_bytes()).items() if path in mine}
        try:
            tree = repository.applied(repository.with_submodules(own.tree, expected), patch)
        except GitFailed as error:
            reasons = [line for line in str(error).splitlines() if re.search(r"conflicts|error:", line)]
            place = f"the submodule {own.prefix[:-1]} in " * bool(own.prefix)
            raise CannotJudge(
                f"{self._title} does not apply to {place}your checkout: "
                f"{'; '.join(reasons or str(error).splitlines())}"
            ) from None
        theirs = repository.submodules(tree)
        for path in expected.keys() - theirs.keys():
            self._check_unedited(own, path, mine[path], expected[path])
        merged = {
            path: self._moved(own, path, mine[path], old, theirs[path])
            for path, old in expected.items()
            if path in theirs
        }
        return repository.with_submodules(tree, merged)

    def _check_unedited(self, outer: Snapshot, path: str, tree: str, old: str) -> None:
        if outer.prefix + path in self.checkout.uninitialized:
            return
        if self.checkout.compare(
            *(self.checkout.stores.inside(outer, path, each) for each in (tree, old))
        ).files:
            raise CannotJudge(
                f"{self._title} takes away the submodule {outer.prefix}{path}, which you have changed"
            )

    def _moved(self, outer: Snapshot, path: str, tree: str, old: str, new: str) -> str:
        if outer.prefix + path in self.checkout.uninitialized:
            command = ["git", "-C", os.path.relpath(outer.repository.root), "submodule", "update", "--init"]
            raise CannotJudge(
                f"{self._title} moves the submodule {outer.prefix}{path}, which is not checked out. "
                f"Run: {shlex.join([*command, '--', path])}"
            )
        own = self.checkout.stores.inside(outer, path, tree)
        if missing := [each for each in (new, old) if not own.repository.has(each)]:
            raise Absent(outer.prefix + path, self.checkout.stores.fetch_command(outer, path), missing)
        return self.with_commits(own, old, new)

    def overlay(self, tree: str) -> Overlay:
        checkout = self.checkout
        files = checkout.compare(checkout.own, checkout.at(tree)).files
        overlay, belongings = checkout.overlay(files), Belongings(checkout)
        for name in files:
            if (file := checkout.root / name) not in overlay or not (own := belongings.in_the_way_of(name)):
                continue
            if overlay.pop(file) != read_entry(file):
                raise CannotJudge(
                    f"{self._title} would write over your {belongings.title(own)}. {belongings.remedy(own)}"
                )
        return overlay


def _old_commits(patch: bytes) -> dict[str, str]:
    """In a series of patches, the first for each submodule."""
    found = reversed(_OLD_COMMIT.findall(patch))
    return {name_in_header(name).partition("/")[2]: commit.decode() for name, commit in found}
