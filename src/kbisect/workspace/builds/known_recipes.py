"""How a program was compiled, as far as that can be told without building anything."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kbisect.support import cache
from kbisect.support.entries import write_whole
from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.build import Build, shows_kernels
from kbisect.workspace.builds.database import database_text, read_database, recorded_recipes
from kbisect.workspace.builds.detection import custom_build, detect_build
from kbisect.workspace.builds.generated import instructions_of
from kbisect.workspace.builds.recipes import Recipe


def known_recipes(program: Path, start: Path, command: str | None) -> Sequence[Recipe]:
    """From the build's plan, from a run that watched it, or from compile_commands.json."""
    in_part: Sequence[Recipe] = ()
    for build in _builds(program, start, command):
        if shows_kernels([build]):
            return build.recipes
        with suppress(CannotJudge):
            return read_database(_note_on(program, build))
        in_part = in_part or build.recipes
    with suppress(CannotJudge):
        return recorded_recipes(program, start) or in_part
    return in_part


def remember_watched(programs: Sequence[Path], build: Build, recipes: Sequence[Recipe]) -> None:
    """For as long as the build's makefile and scripts stay as they are."""
    for program in programs:
        with suppress(OSError):
            write_whole(_note_on(program, build), database_text(recipes))


def _builds(program: Path, start: Path, command: str | None) -> Iterator[Build]:
    if command:
        own = custom_build(command, start, programs=[program])
        outputs = {each.output for each in own.recipes}
        # One that stands in kbisect.toml may be for other programs.
        if not shows_kernels([own]) or program in outputs:
            yield own
    if detected := detect_build(program, start):
        yield detected


def _note_on(program: Path, build: Build) -> Path:
    return cache.root() / "compiled" / f"watched-{cache.digest(str(program), *instructions_of(build))}.json"
