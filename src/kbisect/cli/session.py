"""What the commands that build and run tests have in common."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from kbisect.cli.output import print_json
from kbisect.cli.results import save
from kbisect.harness.python.discovery import python_test, python_tests
from kbisect.model import Test
from kbisect.report.document import Json, dumps
from kbisect.report.privacy.scrubber import Scrubber
from kbisect.report.progress import Progress
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import project_root
from kbisect.support.settings import Settings
from kbisect.workspace.discovery import find_tests, projects_tests
from kbisect.workspace.lock import locked


def settings_and_tests(
    names: Sequence[str], launcher: tuple[str, ...], **options: Any
) -> tuple[Settings, list[Test]]:
    """With no names, the project's own tests."""
    here = Path.cwd()
    settings = Settings(here, **{name: value for name, value in options.items() if value is not None})
    arguments = click.get_current_context().meta["test_arguments"]
    if arguments and not names:
        raise click.UsageError("Name the test that the arguments after -- are for.")
    if settings.slurm is not None and settings.device == "cpu":
        raise click.UsageError("--slurm is for GPUs. The CPU device runs where kbisect does.")
    with locked(settings.root, Progress().say):  # a killed run may have left another version's makefile
        named = [test for name in dict.fromkeys(names) for test in _tests_named(name, arguments, settings)]
        tests = named or projects_tests(here, settings.build) or python_tests(here, settings.python)
    if not tests:
        raise CannotJudge(
            "no tests were found through ctest, `make test` or pytest. Name one: kbisect run TEST"
        )
    return settings, [replace(test, launcher=launcher or test.launcher) for test in tests]


def _tests_named(name: str, arguments: tuple[str, ...], settings: Settings) -> list[Test]:
    script = python_test(name, arguments, settings.directory, settings.python)
    return [script] if script else find_tests(name, arguments, settings.directory, settings.build)


def command_scrubber(tests: Sequence[Test]) -> Scrubber:
    """For what the running command was given."""
    context = click.get_current_context()
    given = context.params  # with what stands in kbisect.toml
    return Scrubber(
        project_root(Path.cwd()),
        Path.cwd(),
        arguments=context.meta.get("test_arguments") or given.get("arguments", ()),
        commands=[given.get("build"), given.get("slurm"), shlex.join(given.get("launcher", ()))],
        tests=tests,
    )


def publish(document: Json, folder: Path, as_json: bool, print_answer: Callable[[Path], object]) -> None:
    saved = save(folder / "report.json", dumps(document).encode())
    if as_json:
        print_json(document)
    else:
        print_answer(saved)
