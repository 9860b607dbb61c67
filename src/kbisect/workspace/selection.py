"""From the names and options of a command line to the project's tests."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbisect.engine.interfaces import Progress
from kbisect.model import Test
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.support.folders import is_build_folder, sources_of_build
from kbisect.support.settings import Settings
from kbisect.workspace import unlisted
from kbisect.workspace.builds.configuring import chosen_folder, first_folder, implied_preset
from kbisect.workspace.builds.detection import custom_build, detect_build
from kbisect.workspace.builds.folders import Configured
from kbisect.workspace.builds.lone_file import is_lone_program
from kbisect.workspace.discovery import NoSuchTest, find_tests, projects_tests


def located(settings: Settings, names: Sequence[str], build_dir: Path | None) -> Settings:
    """With the project's place, if the command names one elsewhere, and the preset that is implied."""
    here = settings.directory
    files = [file.parent for name in names if is_lone_program(file := Path(os.path.normpath(here / name)))]
    places = [sources_of_build(build_dir.resolve())] if build_dir else files
    if places and places[0] and not places[0].resolve().is_relative_to(settings.root.resolve()):
        settings = replace(settings, elsewhere=places[0])
    if settings.preset or settings.build or build_dir:
        return settings
    return replace(settings, preset=implied_preset(settings.home))


class Selection:
    """It configures and builds where it must, so the tree has to be locked."""

    def __init__(self, settings: Settings, build_dir: Path | None, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._chosen = chosen_folder(settings, build_dir, progress.step)

    def named(self, name: str, arguments: tuple[str, ...]) -> list[Test]:
        settings, start = self._settings, self._settings.directory
        if is_lone_program(path := Path(os.path.normpath(start / name))):
            return [
                Test(
                    unlisted.program_of_source(path, settings, self._chosen, self._progress), arguments, start
                )
            ]
        steps: list[Callable[[], bool]] = [lambda: True, self._configure]
        for prepare in steps if "/" in name else [*steps, self._build]:
            with suppress(NoSuchTest):
                if prepare():
                    return find_tests(name, arguments, start, settings.build, self._chosen)
        linked = [
            each for each in unlisted.linked_in_a_database(self._start) if each == path or each.name == name
        ]
        if settings.build or linked:
            return [Test(path if settings.build else linked[0], arguments, start)]
        raise NoSuchTest(name)

    def all(self, others: Callable[[], list[Test]]) -> list[Test]:
        """`others` are the project's tests in another language."""
        settings = self._settings

        def listed() -> list[Test]:
            return projects_tests(settings.directory, settings.build, self._chosen)

        if tests := listed() or others():
            return tests
        if (self._configure() or self._build(must_succeed=True)) and (tests := listed()):
            return tests
        if tests := unlisted.named_like_tests(self._start):
            self._progress.say(
                f"No tests are listed, so these are taken: {', '.join(each.name for each in tests)}"
            )
            return tests
        if not settings.build and (file := unlisted.only_lone_file(settings.directory)):
            return self.named(file.name, ())
        raise CannotJudge(
            "no tests were found through ctest, Meson, `make test`, `ninja test` or pytest. "
            "Name one: kbisect run TEST"
        )

    def with_their_build(self, tests: Sequence[Test]) -> tuple[Settings, list[Test]]:
        """So that the build of each can be found from its program, or else stands in the settings."""
        settings, start = self._settings, self._start
        if not settings.build and start != settings.directory and not is_build_folder(start):
            programs = dict.fromkeys(each.program for each in tests if not each.interpreter)
            builds = [build for each in programs if (build := detect_build(each, start))]
            if builds != [build for each in programs if (build := detect_build(each, settings.directory))]:
                words = dict.fromkeys(word for each in builds for word in each.command)
                settings = replace(settings, build=f"cd {shlex.quote(str(start))} && {shlex.join(words)}")
        return settings, unlisted.as_rebuildable(tests, settings, start, self._progress)

    @property
    def _start(self) -> Path:
        return self._chosen.folder if self._chosen else self._settings.directory

    def _configure(self) -> bool:
        """Returns whether there is a new build folder."""
        found: Configured | None = None if self._chosen else first_folder(self._settings, self._progress.step)
        self._chosen = found or self._chosen
        return bool(found)

    def _build(self, must_succeed: bool = False) -> bool:
        """With the user's command, since only that shows what it makes. Returns whether it ran."""
        if not (command := self._settings.build):
            return False
        build = custom_build(command, self._settings.directory, self._settings.build_timeout)
        with suppress(*() if must_succeed else [DoesNotCompile]), self._progress.step(f"Building: {build}"):
            build.run()
        return True
