"""Reads the user's repository. Its branches, index and HEAD are never written."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import git

from kbisect.model import Entry
from kbisect.support.entries import read_entry
from kbisect.support.errors import CannotJudge

SUBMODULE = "160000"

# Even with an index of its own, git would run the user's hooks and write beside theirs.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "index.sparse=false",
    "rerere.enabled=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
)


class GitFailed(CannotJudge):
    pass


class Item(NamedTuple):
    """What a tree holds under a name."""

    mode: str
    id: str


class Work(NamedTuple):
    """The tracked files as the user has them."""

    tree: str
    hidden: list[str]  # edited, but marked assume-unchanged or skip-worktree
    sparse: list[str]  # marked skip-worktree, and not there


class Repository:
    def __init__(self, root: Path, is_store: bool = False) -> None:
        """A store is the git folder of a submodule that may not be checked out."""
        if not is_store and not (root / ".git").exists():
            raise CannotJudge(f"{root} is not in a git repository")
        if not is_store and not os.access(root, os.W_OK):
            raise CannotJudge(f"{root} is read-only. Work in a copy of it.")
        self.root, self._git = root.resolve(), git.Git(root)
        # A store's settings may name a work tree that is gone.
        self.options = ["--git-dir=.", "--work-tree=."] * is_store

    def ask(self, *arguments: str, **options: Any) -> str:
        """Anything that a user typed must follow --end-of-options."""
        settings = (word for each in _SETTINGS for word in ("-c", each))
        try:
            return str(
                self._git.execute(
                    ["git", "--no-optional-locks", *self.options, *settings, *arguments], **options
                )
            )
        except git.GitCommandError as error:
            raise GitFailed(
                f"git {arguments[0]}: {error.stderr.strip().removeprefix('stderr: ').strip(chr(39))}"
            ) from None

    def _feed(self, lines: Iterable[str], *arguments: str, env: Mapping[str, str]) -> None:
        with tempfile.TemporaryFile() as listing:
            listing.write(b"".join(os.fsencode(line) + b"\0" for line in lines))
            listing.seek(0)
            self.ask(*arguments, env=env, istream=listing)

    def git_path(self, name: str) -> Path:
        return self.root / self.ask("rev-parse", "--git-path", name)

    def is_submodule(self) -> bool:
        return bool(self.ask("rev-parse", "--show-superproject-working-tree"))

    def has(self, tree: str) -> bool:
        return bool(self.ask("rev-parse", "-q", "--verify", f"{tree}^{{tree}}", with_exceptions=False))

    def commit(self, revision: str) -> str | None:
        return (
            self.ask(
                "rev-parse",
                "-q",
                "--verify",
                "--end-of-options",
                f"{revision}^{{commit}}",
                with_exceptions=False,
            )
            or None
        )

    def parents(self, commit: str) -> list[str]:
        return self.ask("rev-parse", f"{commit}^@").split()

    def merge_base(self, first: str, second: str) -> str:
        if not (base := self.ask("merge-base", first, second, with_exceptions=False)):
            raise CannotJudge(
                f"{first[:9]} and {second[:9]} have no commit in common. In a shallow clone, run: "
                "git fetch --unshallow"
            )
        return base

    def first_parents(self, after: str, tip: str) -> list[str]:
        """Oldest first."""
        return self.ask("rev-list", "--first-parent", "--reverse", tip, f"^{after}").split()

    def descendants(self, after: str, tip: str) -> list[str]:
        """Those of the tip's first parents that contain `after`."""
        containing = set(self.ask("rev-list", "--ancestry-path", tip, f"^{after}").split())
        return [each for each in self.first_parents(after, tip) if each in containing]

    def describe(self, commit: str) -> str:
        return self.ask("log", "-1", "--no-show-signature", "--format=%h %s (%an, %as)", commit)

    @cached_property
    def empty_tree(self) -> str:
        return self.ask("hash-object", "-t", "tree", os.devnull)

    def differences(self, old: str, new: str) -> dict[str, tuple[Item | None, Item | None]]:
        """A submodule is one item, whatever the user has told git to ignore."""
        words = self.ask("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new)
        found = {}
        for line, name in zip(*[iter(words.split("\0"))] * 2, strict=False):
            old_mode, new_mode, old_id, new_id, _ = line[1:].split()
            found[name] = _item(old_mode, old_id), _item(new_mode, new_id)
        return found

    def submodules(self, tree: str) -> dict[str, str]:
        """The commit of each."""
        items = self.differences(self.empty_tree, tree).items()
        return {name: item.id for name, (_, item) in items if item and item.mode == SUBMODULE}

    def contents(self, blob: str) -> bytes:
        return os.fsencode(self.ask("cat-file", "blob", blob, strip_newline_in_stdout=False))

    def work(self) -> Work:
        """Ask before anything is laid over the files."""
        with self._index() as environment:
            if (index := self.git_path("index")).exists():
                shutil.copy2(index, environment["GIT_INDEX_FILE"])
            self.ask("add", "--update", env=environment)
            declared = self.ask("write-tree", env=environment)
            tags = {line[2:]: line[:1] for line in self.ask("ls-files", "-vz", env=environment).split("\0")}
            marked = {name for name, tag in tags.items() if tag in ("h", "s", "S")}
            sparse = {name for name in marked if tags[name] != "h" and not os.path.lexists(self.root / name)}
            if marked == sparse:
                return Work(declared, [], sorted(sparse))
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                self._feed(marked - sparse, "update-index", flag, "-z", "--stdin", env=environment)
            self.ask("add", "--update", env=environment)
            tree = self.ask("write-tree", env=environment)
        return Work(tree, list(self.differences(declared, tree)), sorted(sparse))

    def with_submodules(self, tree: str, wanted: Mapping[str, str]) -> str:
        """Git does not look at what a submodule's entry names, so that may be a tree."""
        if not wanted:
            return tree
        with self._index(tree) as environment:
            lines = (f"{SUBMODULE} {each}\t{name}" for name, each in wanted.items())
            self._feed(lines, "update-index", "-z", "--index-info", env=environment)
            return self.ask("write-tree", env=environment)

    def applied(self, tree: str, patch: Path) -> str:
        """Merged, if the patch's lines have changed since."""
        with self._index(tree) as environment:
            self.ask("apply", "--cached", "--3way", "--whitespace=nowarn", "--", str(patch), env=environment)
            return self.ask("write-tree", env=environment)

    def entries(self, tree: str, names: Sequence[str]) -> list[Entry | None]:
        """As git would check them out: with their line ends, filters, modes and links."""
        with self._index(tree) as environment, tempfile.TemporaryDirectory() as folder:
            self._feed(names, "checkout-index", "-z", "--stdin", f"--prefix={folder}/", env=environment)
            return [read_entry(Path(folder).resolve() / name) for name in names]

    @contextmanager
    def _index(self, tree: str | None = None) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            environment = {"GIT_INDEX_FILE": f"{folder}/index"}
            if tree:
                self.ask("read-tree", tree, env=environment)
            yield environment


def _item(mode: str, name: str) -> Item | None:
    return Item(mode, name) if int(mode) else None
