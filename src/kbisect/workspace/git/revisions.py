"""The commits of a bisection as files to lay, and whether what stays as the user has it could decide it."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

from kbisect.code import source
from kbisect.code.hunks import Hunk, hunks_of
from kbisect.model import Entry, Overlay
from kbisect.support.cache import digest
from kbisect.support.entries import data_of, read_entry
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import state_folder
from kbisect.workspace.builds.inputs import Inputs
from kbisect.workspace.git.belongings import Belongings
from kbisect.workspace.git.checkout import Blob, Bump, Checkout, Difference, Edit
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.git.stores import Absent

_MAX_NAMED = 5


class InTheWay(CannotJudge):
    """A file that stays as the user has it could decide the answer."""


class Revisions:
    """Make it before anything is laid or built. It refuses at once what it can foresee."""

    def __init__(self, repository: Repository, old: str, new: str) -> None:
        self.repository, self._checkout = repository, Checkout(repository)
        self._root, self._belongings = repository.root, Belongings(self._checkout)
        self._step = cache(self._compare)
        self._sparse_folders = {
            folder
            for folder in {folder for name in self._checkout.sparse for folder in Path(name).parents}
            if not (self._root / folder).exists()
        }
        # Of each path that a belonging is in the way of.
        self._versions: dict[str, set[Blob]] = defaultdict(set)
        self._kept: set[str] = set()  # those of them at which some commit has something else
        self._added: set[Path] = set()  # laid at some time, where the user has nothing
        self._laid: Overlay = {}
        self._is_dirty = self._has_edits()

        steps = self._survey([old, *repository.descendants(old, new)])
        # The user's hidden edit may be just what the first commit has, and so in no step.
        first = self._checkout.compare(None, self._checkout.at(old))
        for step in (first, *steps[1:]):
            for name, (_, blob) in step.files.items():
                if blob and self._belongings.in_the_way_of(name) and not self._is_sparse(name):
                    self._versions[name].add(blob)
        # One that is added on the way stays at the commits before, too.
        self._kept.update(self._versions.keys() - first.files.keys())
        self._keep([(name, blob) for name, blobs in self._versions.items() for blob in blobs])
        self._digests = {name: digest(data_of(read_entry(self._root / name))) for name in self._versions}
        self.check_kept(Inputs())

        moves = any(step.bumps for step in steps) or repository.ask(
            "rev-list", "-1", "--full-history", new, f"^{old}", "--", ".gitmodules"
        )
        # What is learnt holds only while these are the same.
        self.circumstances: dict[str, object] = {}
        if moves:
            self.circumstances["submodules_left_empty"] = sorted(self._checkout.left_empty)
        if self._kept:
            self.circumstances["kept"] = {name: self._digests[name] for name in self._kept}

    def _compare(self, parent: str | None, commit: str) -> Difference:
        """With no parent, from the user's files."""
        checkout = self._checkout
        return checkout.compare(checkout.at(parent) if parent else checkout.own, checkout.at(commit))

    def _has_edits(self) -> bool:
        try:
            files = self._compare(None, "HEAD").files
        except Absent:  # so a submodule is at another commit
            return True
        return any(not self._belongings.in_the_way_of(name) for name in files)

    def _survey(self, line: Sequence[str]) -> list[Difference]:
        """The way from the user's files to the first commit, and on from each to the next."""
        steps, absent = [], []
        for parent, commit in pairwise([None, *line]):
            assert commit
            try:
                steps.append(self._step(parent, commit))
            except Absent as error:
                absent.append(error)
        if absent:
            last = absent[-1]
            commits = (
                commit for each in reversed(absent) if each.path == last.path for commit in each.commits
            )
            raise Absent(last.path, last.fetch, list(dict.fromkeys(commits)))
        if needed := [path for path in self._checkout.left_empty if self._is_needed(path, steps)]:
            for path in needed:
                del self._checkout.left_empty[path]
            self._step.cache_clear()
            return self._survey(line)
        return steps

    def _is_needed(self, path: str, steps: Sequence[Difference]) -> bool:
        """Left empty, a submodule that was a plain folder would seem to lose its files, and one that the
        user has filled by hand would seem never to move."""
        if any(name.startswith(f"{path}/") for step in steps for name in step.files):
            return True
        is_filled = (folder := self._root / path).is_dir() and any(folder.iterdir())
        return is_filled and any(bump.path == path for step in steps[1:] for bump in step.bumps)

    def _is_sparse(self, name: str) -> bool:
        return name in self._checkout.sparse or (
            bool(self._sparse_folders) and not self._sparse_folders.isdisjoint(Path(name).parents)
        )

    def _keep(self, wanted: Sequence[tuple[str, Blob]]) -> None:
        pending = [(name, blob) for name, blob in wanted if name not in self._kept]
        while pending:  # one version of each at a time
            batch = dict(pending)
            overlay = self._checkout.overlay({name: Edit(None, blob) for name, blob in batch.items()})
            self._kept.update(
                str(file.relative_to(self._root))
                for file, entry in overlay.items()
                if entry != read_entry(file)
            )
            pending = [
                (name, blob) for name, blob in pending if batch[name] != blob and name not in self._kept
            ]

    def prepare(self, commit: str) -> Overlay:
        """Clears the way for the overlay that it returns, which must then be laid. Raises Absent."""
        files = {
            name: edit
            for name, edit in self._compare(None, commit).files.items()
            if not self._is_sparse(name)
        }
        blocked = {name: files.pop(name).new for name in list(files) if self._belongings.in_the_way_of(name)}
        wanted = [(name, blob) for name, blob in blocked.items() if blob]
        for name, blob in wanted:
            self._versions[name].add(blob)
        self._keep(wanted)
        self._added.update(self._root / name for name, edit in files.items() if not edit.old)
        self.clear_products()
        self._laid = self._checkout.overlay(files)
        return self._laid

    def clear_products(self) -> None:
        """What one commit's build made, where another tracks a file. Moved, in case the user made it."""
        for file in self._added:
            if file not in self._laid and read_entry(file):
                (folder := state_folder(self._root) / "generated").mkdir(exist_ok=True)
                shutil.move(file, Path(tempfile.mkdtemp(dir=folder), file.name))

    def check_kept(self, inputs: Inputs, culprits: Sequence[str] = ()) -> None:
        for name in sorted(self._kept):
            if not inputs.matter(name, "M"):
                continue
            if len(self._versions[name]) > 1:
                why = f"{name} changes between the two commits"
            elif source.is_c_like(Path(name)) or name.endswith(".py"):
                why = f"the test is built from {name}, which is not as some commits have it"
            elif self._digests.get(name) not in (None, digest(data_of(read_entry(self._root / name)))):
                why = f"{name} changed during the search"
            elif commit := next((each for each in culprits if name in self._changes_of(each).files), None):
                why = f"the search ends at {commit[:9]}, which adds or removes {name}"
            else:
                continue
            own = self._belongings.in_the_way_of(name) or name
            raise InTheWay(
                f"{why}, and kbisect does not write over your {self._belongings.title(own)}. "
                f"{self._belongings.remedy(own)}"
            )

    def _changes_of(self, commit: str) -> Difference:
        try:
            return self._step(self.repository.parents(commit)[0], commit)
        except Absent:
            return Difference({}, [])

    def differ(self, parent: str, commit: str, inputs: Inputs) -> bool:
        """To the test."""
        try:
            files = self._step(parent, commit).files
        except Absent:
            return True
        for name in files.keys() & self._versions.keys():  # on a merged branch, which was not surveyed
            self._versions[name].update(filter(None, files[name]))
        return any(self._matters(name, edit, inputs) for name, edit in files.items())

    def _matters(self, name: str, edit: Edit, inputs: Inputs) -> bool:
        return inputs.matter(name, edit.letter) and not self._is_sparse(name)

    def hunks(self, commit: str, inputs: Inputs) -> list[Hunk]:
        return [
            hunk
            for name, edit in self._changes_of(commit).files.items()
            if self._matters(name, edit, inputs)
            for hunk in hunks_of(
                self._root / name, *(Entry(each.contents() if each else b"", 0) for each in edit)
            )
        ]

    def bumps(self, commit: str, inputs: Inputs) -> list[Bump]:
        """Those that change what the test is built from."""
        files, bumps = self._changes_of(commit)
        names = [name for name, edit in files.items() if self._matters(name, edit, inputs)]
        return [bump for bump in bumps if any(name.startswith(f"{bump.path}/") for name in names)]

    def absences(self, commits: Sequence[str]) -> list[str]:
        """How to fetch what kept any of these from being judged."""
        found = []
        for commit in commits if len(commits) > 1 else ():
            try:
                self._compare(None, commit)
            except Absent as error:
                found.append(f"To narrow it further, {error}")
        return list(dict.fromkeys(found))[:_MAX_NAMED]

    def notes(self) -> list[str]:
        notes = ["Your uncommitted edits were set aside for the search, and are back."] * self._is_dirty
        return notes + self._departures()

    def _departures(self) -> list[str]:
        """From what the commits hold."""
        notes = []
        if self._kept:
            notes.append(
                f"Your own {_listed(self._kept)} stayed at every commit, though some differ in that."
            )
        if empty := self._checkout.left_empty:
            notes.append(f"Submodules that you have not checked out stayed so: {_listed(set(empty))}.")
        return notes

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """An end that does not behave as the user said may owe that to a departure."""
        try:
            yield
        except CannotJudge as error:
            if type(error) is not CannotJudge or not (notes := self._departures()):
                raise
            raise CannotJudge(" ".join([f"{str(error).rstrip('.')}.", *notes])) from None


def _listed(names: set[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(sorted(names)[:_MAX_NAMED]) + f" and {more} more" * (more > 0)
