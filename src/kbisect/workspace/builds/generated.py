"""Tells the sources that a build writes from those that people do."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from kbisect.support import tools
from kbisect.workspace.builds.build import MAKEFILES, Build
from kbisect.workspace.builds.folders import is_among_products

_SCRIPTS = (".sh", ".bash", ".py", ".pl", ".cmake")


def is_generated(file: Path, builds: Sequence[Build], is_code: bool) -> bool:
    """Is a change to this source the build's own doing? Many write a version.h with no rule for it."""
    if any(file in build.plan.targets for build in builds) or _is_output_in(builds, file):
        return True
    if _git_agrees(file, "--literal-pathspecs", "ls-files", "--error-unmatch"):
        return False
    return not is_code or _git_agrees(file, "check-ignore", "-q") or is_among_products(file)


def _is_output_in(builds: Sequence[Build], file: Path) -> bool:
    if file.with_name(f"{file.name}.in").exists():
        return True
    output = re.compile(rf"""(?:>|\btee |\bmv \S+ )\s*["']?(?:\S*/)?{re.escape(file.name)}(?![\w.])""")
    return any(output.search(text) for build in builds for text in instructions_of(build))


def instructions_of(build: Build) -> Iterator[str]:
    """Its commands, its makefile, and the scripts that those name."""
    texts = [str(build), *(" ".join(each.words) for each in build.plan.commands)]
    texts += (_text_of(build.directory / name) for name in MAKEFILES)
    yield from texts
    names = {name for text in texts for name in re.findall(r"[\w./-]+", text) if name.endswith(_SCRIPTS)}
    yield from (_text_of(build.directory / name) for name in names)


def _text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if os.path.isfile(path) else ""


def _git_agrees(file: Path, *question: str) -> bool:
    if not shutil.which("git") or not file.parent.is_dir():
        return False
    return not tools.attempt(["git", *question, "--", f"./{file.name}"], file.parent).returncode
