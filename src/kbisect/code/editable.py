"""Which files a patch may reach, and why not the others."""

import os
from pathlib import Path

from kbisect.code.toolkit import Toolkit
from kbisect.model import Refusal
from kbisect.support.entries import reserved_folders


def out_of_bounds(file: Path, root: Path) -> Refusal | None:
    """The one check of a patch's reach, whoever made the patch, and with or without git."""
    spelt, real, real_root = Path(os.path.abspath(file)), file.resolve(), root.resolve()
    if real.is_relative_to(real_root):
        if not (folders := reserved_folders(real, real_root)):
            return None
        reason = f"is in {min(folders)}, which holds no sources"
        return Refusal(spelt, reason, reason, "Move it among the project's sources.")
    if (root / ".git").exists():
        which, widen = "the top of its git repository", "run kbisect in the repository that holds that file"
    else:
        which = "without git, the working folder or the build folder's sources"
        widen = "run `git init` in a folder that holds both, to make that the root"
    outside = f"outside the project's root, {root} ({which})"
    if spelt.is_relative_to(root) or spelt.is_relative_to(real_root):
        reason = f"is reached through a symbolic link that leads to {real}, {outside}"
        return Refusal(
            spelt, "is outside the project", reason, f"Put a copy in the link's place, or {widen}."
        )
    return Refusal(real, "is outside the project", f"is {outside}", f"Copy it into the project, or {widen}.")


def unwritable(file: Path, root: Path) -> Refusal | None:
    """Why a patch cannot be put in place there, to be tried."""
    if not file.is_file():
        reason = "is not on this machine"
        return Refusal(file, reason, reason, "Rebuild the test from the sources that are here.")
    if (refusal := out_of_bounds(file, root)) or os.access(file, os.W_OK):
        return refusal
    remedy = "Make it writable (`chmod u+w`), or work in a copy of the project."
    return Refusal(Path(os.path.abspath(file)), "is read-only", "is read-only", remedy)


def refusal_of(file: str, root: Path, toolkit: Toolkit) -> Refusal | None:
    """Why no rule may patch it."""
    if not toolkit.is_system_file(file):
        return unwritable(Path(file), root)
    if not os.path.isabs(file):
        reason = "is named without its folder in the program's line information"
        return Refusal(Path(file), reason, reason, "Build it from a file in the project, with its real path.")
    reason = "is installed or system code"
    remedy = "Give the evidence to its authors, or build with a copy of its source in the project."
    return Refusal(Path(os.path.normpath(file)), reason, reason, remedy)
