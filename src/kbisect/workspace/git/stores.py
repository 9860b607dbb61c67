"""Finds the repository that holds a submodule's commit, or says how to fetch it."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from kbisect.support.errors import CannotJudge
from kbisect.workspace.git.repository import Repository

_MAX_NAMED = 3  # commits in a command; the newest bring their ancestors


@dataclass(frozen=True)
class Snapshot:
    """A version of the project, or of one of its submodules."""

    repository: Repository
    tree: str  # or a commit
    prefix: str = ""  # the way from the project's root, with a slash at its end

    def declared(self, path: str) -> tuple[str, str | None]:
        """The name and the address that .gitmodules gives the submodule at that path."""
        listing = self.repository.ask(
            "config", "-z", "--list", f"--blob={self.tree}:.gitmodules", with_exceptions=False
        )
        values = dict(each.partition("\n")[::2] for each in listing.split("\0"))
        keys = (key for key, value in values.items() if key.endswith(".path") and value.rstrip("/") == path)
        name = next(keys, path).removeprefix("submodule.").removesuffix(".path")
        return name, values.get(f"submodule.{name}.url")


class Absent(CannotJudge):
    def __init__(self, path: str, fetch: Sequence[str], commits: Sequence[str]) -> None:
        self.path, self.fetch, self.commits = path, fetch, commits
        more = f" and {len(commits) - 1} more" * (len(commits) > 1)
        super().__init__(
            f"the commit {commits[0][:9]}{more} of the submodule {path} must be fetched first. "
            f"Run: {shlex.join([*fetch, *commits[:_MAX_NAMED]])}"
        )


class Stores:
    def __init__(self, project: Repository) -> None:
        self._root = project.root
        self.opened = cache(Repository)
        self._known: dict[tuple[str, str], Repository] = {}

    def inside(self, outer: Snapshot, path: str, commit: str) -> Snapshot:
        """Raises Absent."""
        key = (whole := outer.prefix + path), commit
        if key not in self._known:
            stores = chain(self._stores(outer, path), self._other_stores(outer))
            if not (store := next((each for each in stores if each.has(commit)), None)):
                raise Absent(whole, self.fetch_command(outer, path), [commit])
            self._known[key] = store
        return Snapshot(self._known[key], commit, f"{whole}/")

    def _stores(self, outer: Snapshot, path: str) -> Iterator[Repository]:
        """The submodule's own, the likeliest first."""
        if is_checked_out(folder := self._root / outer.prefix / path):
            yield self.opened(folder)
        name, _ = outer.declared(path)
        # Each linked worktree has submodules of its own, and may borrow from the others.
        common = outer.repository.root / outer.repository.ask("rev-parse", "--git-common-dir")
        for home in (
            outer.repository.git_path("modules"),
            common / "modules",
            *common.glob("worktrees/*/modules"),
        ):
            if (store := home / name).resolve().is_relative_to(home.resolve()) and (store / "HEAD").is_file():
                yield self.opened(store, is_store=True)

    def _other_stores(self, outer: Snapshot) -> Iterator[Repository]:
        """A lost submodule can be fetched into the outer repository, and a renamed one is checked out."""
        yield outer.repository
        for other in outer.repository.submodules("HEAD") if outer.repository.commit("HEAD") else ():
            if is_checked_out(folder := outer.repository.root / other):
                yield self.opened(folder)

    def fetch_command(self, outer: Snapshot, path: str) -> list[str]:
        store = next(self._stores(outer, path), outer.repository)
        if store is not outer.repository and (remote := _remote(store)):
            is_shallow = store.ask("rev-parse", "--is-shallow-repository") == "true"
            source = [*["--unshallow"] * is_shallow, remote]
        else:
            source = ["--no-tags", "--", _address(outer, path)]
        return ["git", "-C", os.path.relpath(store.root), *store.options, "fetch", *source]


def _remote(repository: Repository) -> str | None:
    remotes = repository.ask("remote").split()
    return "origin" if "origin" in remotes else next(iter(remotes), None)


def _address(outer: Snapshot, path: str) -> str:
    """A relative one starts from the outer repository's own."""
    address = outer.declared(path)[1] or "ITS-URL"
    if not address.startswith(("./", "../")):
        return address
    remote = _remote(outer.repository)
    base = outer.repository.ask("remote", "get-url", remote) if remote else str(outer.repository.root)
    base = base.rstrip("/") + "/"
    while address.startswith(("./", "../")):
        step, _, address = address.partition("/")
        if step == "..":
            base = base[: max(base.rfind("/", 0, -1), base.rfind(":", 0, -1)) + 1]
    return base + address


def is_checked_out(folder: Path) -> bool:
    return (folder / ".git").exists() and not folder.is_symlink()
