"""The Python environment that suits a project, and the CUDA toolkit that suits that."""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kbisect.code import source
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.support import tools
from kbisect.support.decoding import read_text
from kbisect.support.errors import CannotJudge

_GPU_PACKAGES = ("cupy", "numba", "torch", "triton")


@cache
def default_python(project: Path) -> str:
    """kbisect's own, unless it lacks a GPU package that the project imports and the one on PATH has it."""
    lacking = [name for name in _GPU_PACKAGES if not find_spec(name)]
    on_path = shutil.which("python") or shutil.which("python3")
    if not lacking or not on_path or Path(on_path).parent == Path(sys.executable).parent:
        return sys.executable
    imports = re.compile(rf"^\s*(?:import|from) ({'|'.join(lacking)})\b", re.M)
    found = (imports.search(read_text(file)) for file in source.files_under([project], (".py",)))
    if not (needed := next(filter(None, found), None)):
        return sys.executable
    probe = f"import importlib.util as u; exit(not u.find_spec('{needed[1]}'))"
    return sys.executable if tools.attempt([on_path, "-c", probe]).returncode else on_path


@cache
def toolkit_for(python: str) -> Toolkit:
    """The runtime's structures differ between major versions, so it has to be that of the test's package."""
    folders = json.loads(
        tools.output_of([python, "-c", "import json, sys; print(json.dumps(sys.path[1:]))"]).splitlines()[-1]
    )
    package, major = next(_cuda_builds(folders), (None, None))
    for nvcc in (*_wheels(folders), None, *_wheels(sys.path)):
        with suppress(CannotJudge):
            if major in (None, (toolkit := find_toolkit(nvcc)).release[0]):
                return toolkit
    if major in (None, 13):
        raise CannotJudge(
            "nvcc was not found. To get one: pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.*'"
        )
    raise CannotJudge(
        f"the test's {package} is built for CUDA {major}. Put the nvcc of a CUDA {major} toolkit on PATH."
    )


def _cuda_builds(folders: list[str]) -> Iterator[tuple[str, int]]:
    """Packages, each with the major version of CUDA that it is built for."""
    for folder in map(Path, folders):
        yield from (
            ("CuPy", int(each.name[9:11])) for each in folder.glob("cupy_cuda[1-9][0-9]x-*.dist-info")
        )
    for path in filter(Path.is_file, (Path(folder, "torch/version.py") for folder in folders)):
        yield from (("PyTorch", int(each)) for each in re.findall(r"(?m)^cuda\b.*= '(\d+)", read_text(path)))


def _wheels(folders: list[str]) -> list[str]:
    return [str(nvcc) for folder in folders for nvcc in Path(folder).glob("nvidia/cu*/bin/nvcc")]
