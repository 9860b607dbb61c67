"""What the commands that build and run tests have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from kbisect.cli.options import (
    gpu_options,
    json_option,
    launcher_option,
    out_option,
    patches_option,
    python_option,
    schedule_option,
    seed_option,
)
from kbisect.errors import CannotJudge
from kbisect.model import Test
from kbisect.project.discovery import find_test, projects_tests
from kbisect.project.tree import new_run_folder
from kbisect.python.discovery import python_test, python_tests
from kbisect.report.document import Json, dumps
from kbisect.settings import DEFAULT_TIMEOUT, Settings


class SplitsAtDashes(click.Command):
    """What follows `--` is the test's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["test_arguments"] = tuple(args[cut + 1 :])
        return super().parse_args(ctx, args[:cut])


def testing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option(
            "--device",
            type=click.Choice(["auto", "gpu", "cpu"]),
            default="auto",
            show_default=True,
            help="auto: the GPU if there is one, else the CPU device.",
        ),
        click.option("--build", metavar="CMD", help="How to rebuild the tests.  [default: detected]"),
        patches_option,
        out_option,
        click.option(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            default=DEFAULT_TIMEOUT,
            show_default=True,
            metavar="SECONDS",
            help="For one run of a test.",
        ),
        gpu_options,
        launcher_option,
        python_option,
        schedule_option,
        seed_option,
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def settings_and_tests(
    names: Sequence[str], launcher: tuple[str, ...], **options: Any
) -> tuple[Settings, list[Test]]:
    """With no names, the project's own tests."""
    settings, arguments = Settings(Path.cwd(), **options), click.get_current_context().meta["test_arguments"]
    if arguments and not names:
        raise click.UsageError("Name the test that the arguments after -- are for.")
    if settings.slurm is not None and settings.device == "cpu":
        raise click.UsageError("--slurm is for GPUs. The CPU device runs where kbisect does.")
    tests = (
        [
            python_test(name, arguments, settings.directory, settings.python)
            or find_test(name, arguments, settings.directory, bool(settings.build))
            for name in dict.fromkeys(names)
        ]
        or projects_tests(settings.directory)
        or python_tests(settings.directory, settings.python)
    )
    if not tests:
        raise CannotJudge(
            "no tests were found through ctest, `make test` or pytest. Name one: kbisect run TEST"
        )
    return settings, [replace(test, launcher=launcher or test.launcher) for test in tests]


def results_folder(settings: Settings) -> Path:
    folder = settings.out.absolute() if settings.out else new_run_folder(settings.directory)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fix.diff").unlink(missing_ok=True)
    return folder


def publish(document: Json, folder: Path, as_json: bool, print_answer: Callable[[], object]) -> None:
    (folder / "report.json").write_text(text := dumps(document))
    if as_json:
        click.echo(text, nl=False)
    else:
        print_answer()
