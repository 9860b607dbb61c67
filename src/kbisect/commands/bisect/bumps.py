"""Tells of a submodule that the commit found has moved, and how to go on inside it."""

import os
import shlex
from pathlib import Path

from kbisect.workspace.builds.project import Project
from kbisect.workspace.git.checkout import Bump
from kbisect.workspace.git.stores import is_checked_out


def describe_bump(bump: Bump, project: Project, is_mending: bool) -> str:
    if not bump.old or not bump.new:
        verb, commit = ("adds", bump.new) if bump.new else ("removes", bump.old)
        return f"The commit {verb} the submodule {bump.path}, at {str(commit)[:9]}."
    news = f"The commit moves the submodule {bump.path} from {bump.old[:9]} to {bump.new[:9]}."
    folder = project.settings.root.resolve() / bump.path
    if not is_checked_out(folder):
        return f"{news} To go on inside it, check out that commit with its submodules."
    [test], (older, newer) = project.tests, ("--broken", "--fixed") if is_mending else ("--good", "--bad")
    program = os.path.relpath(test.program, folder)
    words = ["kbisect", "bisect", program, older, bump.old[:9], newer, bump.new[:9]]
    words += ["--build", _build_from(folder, project), *["--"] * bool(test.arguments), *test.arguments]
    return f"{news} To go on inside it, run: cd {shlex.quote(os.path.relpath(folder))} && {shlex.join(words)}"


def _build_from(folder: Path, project: Project) -> str:
    build = project.builds[0]
    place = os.path.relpath(build.directory, folder)
    if build.command[0] == "make":  # in this form, kbisect still learns what it compiles
        return shlex.join(["make", "-C", place, *build.command[1:]])
    return f"cd {shlex.quote(place)} && {build}"
