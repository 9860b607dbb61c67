"""The setup.py files of a project, and the commands by which each would build its extensions."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from kbisect.code import source
from kbisect.support import tools
from kbisect.support.errors import DoesNotCompile
from kbisect.support.shell import Command, commands_in, variables_of
from kbisect.workspace.builds.build import run_compiler
from kbisect.workspace.builds.recipes import Recipe, recipes_of

_REHEARSAL = Path(__file__).with_name("rehearse_setup.py")
_USUAL_OPTION = re.compile(r"--(inplace|force|quiet|verbose|user|(prefix|parallel|build-\w+)(=.*)?)")
_PIP_INSTALL = re.compile(r"(\S*python[\d.]* -m |\S*uv )?\S*pip[\d.]* install ")


@dataclass(frozen=True)
class Setup:
    folder: Path
    settings: tuple[str, ...] = ()  # each NAME=value
    options: tuple[str, ...] = ()  # the project's own, such as one that turns an extension on

    @cached_property
    def words(self) -> set[str]:
        """The name of each extension probably ends in one."""
        return set(re.findall(r"\w+", (self.folder / "setup.py").read_text(errors="replace")))

    def rehearse(
        self, python: str, environment: Mapping[str, str], scratch: Path, seconds: float
    ) -> dict[str, list[Recipe]]:
        """The commands for each module. Nothing is compiled, and its folders are made in `scratch`."""
        folder = Path(tempfile.mkdtemp(dir=scratch))
        variables = {**os.environ, **environment, **variables_of(self.settings)}
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        done = run_compiler([python, _REHEARSAL, folder, *self.options], self.folder, seconds, variables)
        if done.returncode:
            why = tools.telling_lines(done.stderr).rpartition("\n")[2]
            raise DoesNotCompile(f"{self.folder / 'setup.py'} stopped with an error: {why}")
        noted = folder / "commands.json"
        return {
            module: recipes_of(commands_in("\n".join(lines), self.folder))
            for module, lines in (json.loads(noted.read_text()) if noted.exists() else {}).items()
        }


def setups_under(root: Path) -> list[Setup]:
    files = (each for each in source.files_under([root], ("setup.py",)) if each.name == "setup.py")
    found = (Setup(file.parent.resolve()) for file in files if file.is_file())
    return [each for each in found if "ext_modules" in each.words]


def setups_run_by(command: str, directory: Path) -> list[Setup]:
    """Nothing if the command does anything else."""
    found = list(map(_setup_run_by, commands_in(command, directory)))
    return list(filter(None, found)) if all(found) else []


def _setup_run_by(command: Command) -> Setup | None:
    line, words = " ".join(command.words), command.words
    if re.match(r"\S*python[\d.]* (\./)?setup\.py ", line):
        places = ["."]
        options = [each for each in words if each.startswith("--") and not _USUAL_OPTION.fullmatch(each)]
    elif _PIP_INSTALL.match(line):
        places = [each.partition("[")[0] for each in words[words.index("install") + 1 :]]
        options = re.findall(r"--(?:build|global)-option[= ](--\S+)", line)
    else:
        return None
    folders = [
        command.directory / each for each in places if (command.directory / each / "setup.py").is_file()
    ]
    if len(folders) != 1 or not command.is_literal:
        return None
    return Setup(folders[0].resolve(), command.settings, tuple(options))


def likely_makers(setups: Sequence[Setup], module: str, place: Path | None) -> list[Setup]:
    """The likeliest first. `place` is the library, or the folder that it was installed from."""
    above = [each for each in setups if place and place.is_relative_to(each.folder)]
    naming = [each for each in setups if module.rpartition(".")[2] in each.words]
    return list(dict.fromkeys([*sorted(above, key=lambda each: -len(each.folder.parts)), *naming]))


def module_among(modules: Sequence[str], name: str, path: Path | None) -> str | None:
    """A library that is loaded by its path has no full name, but its folders tell most of it."""
    if name in modules or not path:
        return name if name in modules else None
    backwards = [path.name.partition(".")[0], *path.parent.parts[::-1]]

    def shared_parts(module: str) -> int:
        return sum(takewhile(bool, map(str.__eq__, reversed(module.split(".")), backwards)))

    return max(filter(shared_parts, modules), key=shared_parts, default=None)
