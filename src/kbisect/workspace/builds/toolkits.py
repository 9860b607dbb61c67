"""Has the project's own build use another CUDA toolkit, and checks that it did."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from kbisect.model import Test
from kbisect.support import cache, tools
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workbench import Workbench
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.side_ptx import DoesNotCompile
from kbisect.workspace.builds.versions import Versions

_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT")


class Toolkits:
    def __init__(self, versions: Versions, environment: ExitStack) -> None:
        """`environment` holds the variables of the toolkit in use. Close it to have the user's back."""
        self._versions, self._environment = versions, environment
        self._own_nvcc = shutil.which(versions.first.builds[0].nvcc or "nvcc")
        self.unverified: set[str] = set()

    def build(self, home: str) -> Workbench:
        first = self._versions.first
        self._environment.close()
        self._environment.enter_context(_variables(Path(home)))
        test, settings = self._redirected(first.tests[0], first.settings, first.builds[0], Path(home))
        first.tree.touch(self._versions.units())
        bench = self._versions.fresh_bench([test], settings)
        with first.progress.step(f"Rebuilding with {home}"):
            verbose = {"NVCC_APPEND_FLAGS": f"{os.environ.get('NVCC_APPEND_FLAGS', '')} -v"}
            bench.watch_sources()
            result = first.tree.steadily(lambda: bench.builds[0].run(verbose))
        if not result.succeeded:
            raise DoesNotCompile(tools.telling_lines(re.sub(r"(?m)^#\$ .*\n", "", result.log)))
        used, wanted = (
            _places(result.log),
            _places(tools.attempt([Path(home, "bin/nvcc"), "--dryrun", "-E", "-x", "cu", os.devnull]).stderr),
        )
        if used - wanted:
            raise CannotJudge(
                f"the build used the nvcc in {min(used - wanted)}, not the one in {home}. "
                "Give a --build command that goes by $CUDA_HOME."
            )
        self.unverified |= set() if used else {home}
        if not bench.card:
            bench.prepare_cpu_device()
        return bench

    def _redirected(self, test: Test, settings: Settings, build: Build, home: Path) -> tuple[Test, Settings]:
        if settings.build:
            return test, settings
        if (build.directory / "CMakeCache.txt").exists():
            # CMake cannot change the compiler of a build folder.
            folder = self._versions.first.scratch / cache.digest(str(home))
            _configure_like(build.directory, folder, home)
            moved = [
                folder / path.resolve().relative_to(build.directory)
                if path.resolve().is_relative_to(build.directory)
                else path
                for path in (test.program, test.directory)
            ]
            return replace(
                test, program=moved[0], directory=moved[1] if moved[1].is_dir() else test.directory
            ), settings
        command = ["make", "-C", str(build.directory), *build.command[1:], *self._overrides(build, home)]
        return test, replace(settings, build=shlex.join(command))

    def _overrides(self, build: Build, home: Path) -> Iterator[str]:
        """Each variable of the makefile that spells out the usual toolkit's folder."""
        if not self._own_nvcc or (own := str(Path(self._own_nvcc).parents[1])) in ("/", "/usr", "/usr/local"):
            own = "/usr/local/cuda"
        for name, value in build.make_variables():
            if (changed := re.sub(rf"{re.escape(own)}(?![\w.-])", lambda _: str(home), value)) != value:
                yield f"{name}={changed}"


@contextmanager
def _variables(home: Path) -> Iterator[None]:
    def leading(name: str, *folders: Path) -> str:
        return os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get(name)])])

    settings = dict.fromkeys(_HOMES, str(home)) | {
        "CUDACXX": str(home / "bin/nvcc"),
        "PATH": leading("PATH", home / "bin"),
        "LD_LIBRARY_PATH": leading("LD_LIBRARY_PATH", home / "lib64"),
    }
    with patch.dict(os.environ, settings):
        yield


def _places(log: str) -> set[str]:
    return set(map(os.path.realpath, re.findall(r"^#\$ _HERE_=(.+)", log, re.M)))


def _configure_like(model: Path, folder: Path, home: Path) -> None:
    """With the same options, but for what was found in the other toolkit."""
    entries = re.findall(
        r"^(\w+):(\w+)=(.*)$", (model / "CMakeCache.txt").read_text(errors="surrogateescape"), re.M
    )
    values = {name: value for name, _, value in entries}
    kept = [
        f"-D{name}:{kind}={value}"
        for name, kind, value in entries
        if kind not in ("INTERNAL", "STATIC")
        and not (re.search("cuda", name, re.I) and value.startswith("/") and "HOST" not in name)
        and not value.endswith("NOTFOUND")
    ]
    ours = [f"-DCMAKE_CUDA_COMPILER={home}/bin/nvcc", f"-DCUDA_TOOLKIT_ROOT_DIR={home}"]
    done = tools.attempt(
        [
            "cmake",
            "-S",
            values["CMAKE_HOME_DIRECTORY"],
            "-B",
            folder,
            "-G",
            values["CMAKE_GENERATOR"],
            *kept,
            *ours,
        ]
    )
    if done.returncode:
        raise DoesNotCompile(tools.telling_lines(done.stderr))
