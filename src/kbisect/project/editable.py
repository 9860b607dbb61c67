"""Which files a patch may reach."""

import os
from pathlib import Path

from kbisect.project.toolkit import Toolkit


def may_edit(file: str | None, root: Path, toolkit: Toolkit) -> bool:
    if not file or toolkit.is_system_file(file) or not os.access(file, os.W_OK):
        return False
    # A diff for `git apply` cannot reach outside the repository.
    return not (root / ".git").exists() or Path(file).resolve().is_relative_to(root.resolve())
