"""Has the project's own build use another CUDA toolkit, and checks that it did."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from kbisect.support import cache, tools
from kbisect.support.environment import with_variables
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import is_build_folder
from kbisect.workspace.builds.build import Build
from kbisect.workspace.builds.configuring import configure_like
from kbisect.workspace.builds.own_build import OwnBuild
from kbisect.workspace.builds.project import Project
from kbisect.workspace.builds.versions import compiled_files
from kbisect.workspace.tree import Tree

_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT")


class Toolkits:
    def __init__(self, users: Project, tree: Tree) -> None:
        self._users, self._tree, self._environment = users, tree, ExitStack()
        self.unverified: set[Path] = set()

    def enter(self, home: Path) -> Project:
        """Until `close`, the process's environment names that toolkit."""
        self.close()
        project = self._redirected(home)
        self._environment.enter_context(_variables(home))
        self._tree.touch(compiled_files(self._users))
        return project

    def close(self) -> None:
        self._environment.close()

    def verify(self, home: Path, log: str) -> None:
        """By what nvcc printed with -v."""
        own = tools.attempt([home / "bin/nvcc", "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
        if others := _places(log) - _places(own):
            raise CannotJudge(
                f"the build used the nvcc in {min(others)}, not the one in {home}. "
                "Give a --build command that goes by $CUDA_HOME."
            )
        if not _places(log):
            self.unverified.add(home)

    def _redirected(self, home: Path) -> Project:
        project = self._users.afresh()
        if project.settings.build or not self._users.builds:
            return project
        build, [test] = self._users.builds[0], project.tests
        folder = self._tree.scratch / cache.digest(str(home))
        if isinstance(build, OwnBuild):
            moved = build.with_compiler(home / "bin/nvcc", folder)
            return replace(project, tests=[replace(test, program=moved.program)])
        if not is_build_folder(build.directory):
            if build.core[0] != "make":  # Ninja has no variables to overrule
                return project
            command = ["make", "-C", str(build.directory), *build.command[1:], *_overrides(build, home)]
            return replace(project, settings=replace(project.settings, build=shlex.join(command)))
        # Neither CMake nor Meson can change the compiler of a build folder.
        with _variables(home):
            configure_like(build.directory, folder, home, project.settings.build_timeout)
        program, directory = (
            folder / path.resolve().relative_to(build.directory)
            if path.resolve().is_relative_to(build.directory)
            else path
            for path in (test.program, test.directory)
        )
        # Meson names the folders of the test's libraries there.
        variables = {
            name: each.replace(str(build.directory), str(folder))
            for name, each in test.environment.items()
            if name == "LD_LIBRARY_PATH"
        }
        test = replace(
            test,
            program=program,
            directory=directory if directory.is_dir() else test.directory,
            environment={**test.environment, **variables},
        )
        return replace(project, tests=[test])


def _overrides(build: Build, home: Path) -> Iterator[str]:
    """Each variable of the makefile that spells out the usual toolkit's folder."""
    nvcc = shutil.which(build.nvcc or "nvcc")
    if not nvcc or (own := str(Path(nvcc).parents[1])) in ("/", "/usr", "/usr/local"):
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
    with with_variables(settings):
        yield


def _places(log: str) -> set[str]:
    return set(map(os.path.realpath, re.findall(r"^#\$ _HERE_=(.+)", log, re.M)))
