"""Turns a pull request, branch, commit, range or patch file into files to lay over the user's."""

import re
from dataclasses import dataclass
from pathlib import Path

from kbisect.code import source
from kbisect.model import Entry, Overlay
from kbisect.repair.diff_text import BadDiff, readings_of
from kbisect.repair.diffs import patched_files
from kbisect.report.progress import Progress
from kbisect.support.entries import read_entry
from kbisect.support.errors import CannotJudge
from kbisect.workspace.git.patching import has_bump, overlay_of_commits, overlay_of_patch
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.lock import locked

_REQUEST_URL = re.compile(r"(\w+://.+?)/(?:-/)?(?:pulls?|merge_requests)/(\d+)(?:[/?#.].*)?")
_REQUEST_REFS = ("refs/pull/{}", "refs/merge-requests/{}")
_ONLY_OBJECTS = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
_NEEDS_GIT = re.compile(
    rb"^((---|\+\+\+) /dev/null|(rename|copy) from |(new|deleted) (file )?mode |GIT binary)", re.M
)


@dataclass(frozen=True)
class Change:
    title: str
    overlay: Overlay
    commit: str | None = None
    fetched: str | None = None  # its commits and files, for the user to look over


def find_change(name: str, start: Path, root: Path, remote: str | None = None) -> Change:
    name = name.strip()
    with locked(root, Progress().say):  # or another run's patch would pass for the user's work
        if (start / name).is_file():
            change = Change(Path(name).name, _from_file(start / name, start, root))
        else:
            change = _from_git(Repository(root), name, remote)
    if not change.overlay:
        raise CannotJudge(f"{change.title} is in your checkout already. Check out what came before it.")
    return change


def _from_file(path: Path, start: Path, root: Path) -> Overlay:
    """By content, as people pass patches on. Added, deleted and renamed files need git, as do submodules."""
    try:
        for text, _ in readings_of(path):
            if has_bump(text, path.name) or (_NEEDS_GIT.search(text) and (root / ".git").exists()):
                return overlay_of_patch(Repository(root), text, path.name)
        files = patched_files(path, start, root, list(source.files_under([root])), Path.read_bytes)
    except BadDiff as problem:
        raise CannotJudge(f"{path.name} does not apply: {problem}") from None
    entries = {file: Entry(data, file.stat().st_mode) for file, data in files.items()}
    return {file: entry for file, entry in entries.items() if entry != read_entry(file)}


def _from_git(repository: Repository, name: str, remote: str | None) -> Change:
    if url := _REQUEST_URL.fullmatch(name.strip("<>")):
        return _from_request(repository, remote or _remote_for(repository, url[1]), url[2])
    refs = (f"refs/{kind}/{name}" for kind in ("heads", "remotes", "tags"))
    is_branch = repository.ask("for-each-ref", *refs) and repository.commit(name)
    if (number := re.fullmatch(r"[#!]?(\d{1,6})", name)) and not is_branch:
        return _from_request(repository, remote or _remote_for(repository, None), number[1])
    ends = [repository.commit(each or "HEAD") for each in re.split(r"\.{2,3}", name, maxsplit=1)]
    if not (tip := ends[-1]) or not ends[0]:
        raise CannotJudge(f"{name} is no file, pull request, branch, commit or range here")
    if len(ends) == 2 or is_branch:
        base = repository.merge_base(ends[0] if len(ends) == 2 else "HEAD", tip)
    elif not (base := next(iter(repository.parents(tip)), "")):
        raise CannotJudge(f"{name} has no parent to compare it with")
    return Change(name, overlay_of_commits(repository, base, tip, name), tip)


def _remote_for(repository: Repository, url: str | None) -> str:
    def place(address: str) -> str:
        return re.sub(r"^(\w+://)?([^@/]+@)?|(\.git)?/*$", "", address).replace(":", "/").lower()

    remotes = repository.ask("remote").split()
    if url:
        places = ((each, place(repository.ask("config", f"remote.{each}.url"))) for each in remotes)
        return next((name for name, each in places if each == place(url)), url)
    # In a fork, pull requests are the upstream project's.
    choice = remotes if len(remotes) == 1 else [each for each in ("upstream", "origin") if each in remotes]
    if not choice:
        raise CannotJudge("say which remote has the pull request, with --remote, or give its URL")
    return choice[0]


def _from_request(repository: Repository, remote: str, number: str) -> Change:
    places = [each.format(number) for each in _REQUEST_REFS]
    refs = (f"{place}/{end}" for place in places for end in ("head", "merge"))
    listed = repository.ask("ls-remote", "--end-of-options", remote, "HEAD", *refs).split()
    known = dict(zip(listed[1::2], listed[::2], strict=True))
    if not (place := next((each for each in places if f"{each}/head" in known), None)):
        raise CannotJudge(f"{remote} has no pull request {number}")
    head, merge = f"{place}/head", f"{place}/merge"
    wanted = (each for each in (head, merge if merge in known else "HEAD") if each in known)
    repository.ask("fetch", *_ONLY_OBJECTS, "--end-of-options", remote, *wanted)
    tip, title = known[head], f"pull request {number}"
    # The host's trial merge has the branch that the request is for as its first parent.
    target = next(iter(repository.parents(known[merge])), None) if merge in known else known.get("HEAD")
    base = _base_of_request(repository, tip, target)
    commits = repository.ask("log", "-20", "--format=  %h %s (%an)", f"{base}..{tip}")
    files = repository.ask(
        "diff-tree", "-r", "--ignore-submodules=none", "--stat=100", "--stat-count=40", base, tip
    )
    fetched = f"Fetched {title} from {remote}:\n{commits}\n{files}"
    return Change(title, overlay_of_commits(repository, base, tip, title), tip, fetched)


def _base_of_request(repository: Repository, tip: str, main: str | None) -> str:
    """Where it left the branch that it is for, so that what else happened there is not taken for its work."""
    if main and repository.merge_base(main, tip) == tip:
        merges = repository.descendants(tip, main)
        main = repository.parents(merges[0])[0] if merges else None
    base = repository.merge_base(main, tip) if main else tip
    if base == tip:
        return repository.merge_base("HEAD", tip)
    # A request that is closed or in conflict has no trial merge. What the user has is no part of it either.
    shared = repository.ask("merge-base", "HEAD", tip, with_exceptions=False)
    is_later = shared and shared != tip and not repository.first_parents(shared, base)
    return shared if is_later else base
