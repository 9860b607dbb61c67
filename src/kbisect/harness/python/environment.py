"""The CUDA toolkit that suits a Python environment."""

import json
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.support import tools
from kbisect.support.errors import CannotJudge


@cache
def toolkit_for(python: str) -> Toolkit:
    """The runtime's structures differ between major versions, so it has to be of CuPy's."""
    folders = json.loads(
        tools.output_of([python, "-c", "import json, sys; print(json.dumps(sys.path[1:]))"]).splitlines()[-1]
    )
    builds = (re.fullmatch(r"cupy.cuda(\d+)x", each.name or "") for each in distributions(path=folders))
    major = next((int(found[1]) for found in builds if found), None)
    for nvcc in (*_wheels(folders), None, *_wheels(sys.path)):
        with suppress(CannotJudge):
            if major in (None, (toolkit := find_toolkit(nvcc)).release[0]):
                return toolkit
    if major in (None, 13):
        raise CannotJudge(
            "nvcc was not found. To get one: pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.*'"
        )
    raise CannotJudge(
        f"the test's CuPy is built for CUDA {major}. Put the nvcc of a CUDA {major} toolkit on PATH."
    )


def _wheels(folders: list[str]) -> list[str]:
    return [str(nvcc) for folder in folders for nvcc in Path(folder).glob("nvidia/cu*/bin/nvcc")]
