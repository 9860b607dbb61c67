"""Has the project's own build compile with more flags, whatever kind of build it is."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kbisect.code import source
from kbisect.code.includes import Includes
from kbisect.support import preloads
from kbisect.workspace.builds.project import Project
from kbisect.workspace.builds.versions import compiled_files

_CALLS_CUDA = re.compile(rb"\bcu(da[A-Z]|Mem|Launch)\w+\s*[(<]|\bthrust::")


def variables_for(flags: str, scratch: Path) -> dict[str, str]:
    """`flags` are nvcc's. Their -g reaches the host's compiler too."""
    # ccache does not see these flags. It would answer with old objects, and later hand ours to the user.
    variables = {
        "NVCC_APPEND_FLAGS": f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {flags}",
        "CCACHE_DISABLE": "1",
    }
    if "-g" not in flags.split():
        return variables
    library = preloads.linked_into(scratch, Path(__file__).with_name("host_lines.c"))
    return variables | preloads.for_a_build(str(library))


def host_callers_of_cuda(project: Project) -> Iterator[Path]:
    """The sources that may allocate or copy, by themselves or through a header of the project's."""
    behind = Includes(source.files_under([project.settings.root], source.C_SUFFIXES)).behind
    calls = cache(lambda file: bool(_CALLS_CUDA.search(Path.read_bytes(file))))
    return (file for file in compiled_files(project) if any(map(calls, filter(Path.is_file, behind(file)))))
