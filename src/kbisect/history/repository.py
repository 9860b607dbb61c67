"""Reads the user's repository. Its branches, index and HEAD are never written."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import git

from kbisect.errors import CannotJudge
from kbisect.project.entries import Entry, read_entry
from kbisect.project.tree import Overlay

_SUBMODULE = "160000"


class GitFailed(CannotJudge):
    pass


class Repository:
    def __init__(self, root: Path) -> None:
        if not (root / ".git").exists():
            raise CannotJudge(f"{root} is not in a git repository")
        if not os.access(root, os.W_OK):
            raise CannotJudge(f"{root} is read-only. Work in a copy of it.")
        self.root, self._git = root.resolve(), git.Git(root)
        self.submodules_left: set[str] = set()  # that some version wants at another commit

    def ask(self, *arguments: str, **options: Any) -> str:
        """Anything that a user typed must follow --end-of-options."""
        try:
            return str(self._git.execute(["git", *arguments], **options))
        except git.GitCommandError as error:
            raise GitFailed(
                f"git {arguments[0]}: {error.stderr.strip().removeprefix('stderr: ').strip(chr(39))}"
            ) from None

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

    def differences(self, old: str, new: str) -> dict[str, str]:
        """Each path, with git's letter for what happened to it."""
        words = self.ask("diff-tree", "-r", "-z", "--no-renames", "--name-status", old, new).split("\0")
        return dict(zip(words[1::2], words[::2], strict=False))

    def contents(self, commit: str, name: str) -> bytes:
        return os.fsencode(
            self.ask(
                "cat-file", "blob", f"{commit}:{name}", with_exceptions=False, strip_newline_in_stdout=False
            )
        )

    @cached_property
    def working_tree(self) -> str:
        """The tracked files as the user has them. Ask before anything is laid over them."""
        with self._index() as environment:
            if (index := self.root / self.ask("rev-parse", "--git-path", "index")).exists():
                shutil.copy2(index, environment["GIT_INDEX_FILE"])
            self.ask("add", "--update", env=environment)
            return self.ask("write-tree", env=environment)

    def applied(self, patch: Path) -> str:
        """The working tree with a patch, merged if its lines have changed since."""
        with self._index(self.working_tree) as environment:
            self.ask("apply", "--cached", "--3way", "--whitespace=nowarn", "--", str(patch), env=environment)
            return self.ask("write-tree", env=environment)

    def overlay(self, tree: str) -> Overlay:
        """As git would check it out: with its line ends, filters, modes and links."""
        words = self.ask("diff-tree", "-r", "-z", "--no-renames", self.working_tree, tree).split("\0")
        modes = {name: line[1:].split()[:2] for line, name in zip(words[::2], words[1::2], strict=False)}
        self.submodules_left.update(name for name in modes if _SUBMODULE in modes[name])
        names = [name for name in modes if _SUBMODULE not in modes[name] and not name.startswith(".kbisect/")]
        with self._index(tree) as environment, tempfile.TemporaryDirectory() as folder:
            self._check_out([name for name in names if int(modes[name][1])], folder, environment)
            return {
                self.root / name: _like_its_own(read_entry(Path(folder).resolve() / name), self.root / name)
                for name in names
            }

    def _check_out(self, names: Sequence[str], folder: str, environment: dict[str, str]) -> None:
        with tempfile.TemporaryFile() as listing:
            listing.write(b"".join(os.fsencode(name) + b"\0" for name in names))
            listing.seek(0)
            self.ask(
                "checkout-index", "-z", "--stdin", f"--prefix={folder}/", env=environment, istream=listing
            )

    @contextmanager
    def _index(self, tree: str | None = None) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            environment = {"GIT_INDEX_FILE": f"{folder}/index"}
            if tree:
                self.ask("read-tree", tree, env=environment)
            yield environment


def _like_its_own(entry: Entry | None, file: Path) -> Entry | None:
    """git knows only whether a file is executable; the rest of its mode stays as it is."""
    if entry and stat.S_ISREG(entry.mode) and file.is_file() and not file.is_symlink():
        own = file.stat().st_mode
        return entry if (own ^ entry.mode) & stat.S_IXUSR else entry._replace(mode=own)
    return entry
