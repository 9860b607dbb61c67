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
    schedule_option,
    seed_option,
)
from kbisect.device import Conditions
from kbisect.investigate import investigate
from kbisect.model import Cause, Test
from kbisect.progress import Progress
from kbisect.project.discovery import find_test, projects_tests
from kbisect.project.tree import new_run_folder
from kbisect.report.document import dumps, reports_document
from kbisect.report.terminal import print_reports
from kbisect.rig import TooSlow
from kbisect.settings import DEFAULT_TIMEOUT, Settings
from kbisect.workbench import open_workbench


class _SplitsAtDashes(click.Command):
    """What follows `--` is the test's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["test_arguments"] = tuple(args[cut + 1 :])
        return super().parse_args(ctx, args[:cut])


@click.command("run", cls=_SplitsAtDashes)
@click.option(
    "--device",
    type=click.Choice(["auto", "gpu", "cpu"]),
    default="auto",
    show_default=True,
    help="auto: the GPU if there is one, else the CPU device.",
)
@click.option("--build", metavar="CMD", help="How to rebuild the tests.  [default: detected]")
@patches_option
@out_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For one run of a test.",
)
@click.option("--apply/--no-apply", help="Keep the fix in the sources.")
@click.option(
    "--test-only", is_flag=True, help="Only build and run, and exit by the result: for `git bisect run`."
)
@gpu_options
@launcher_option
@schedule_option
@seed_option
@json_option
@click.argument("names", metavar="[TEST]... [-- ARGS]", nargs=-1)
@click.pass_context
def command(
    context: click.Context,
    /,
    names: tuple[str, ...],
    test_only: bool,
    as_json: bool,
    launcher: tuple[str, ...],
    **options: Any,
) -> int:
    """Find out why tests fail, and try patches. With no TEST, take those of ctest or `make test`."""
    settings, progress, arguments = (
        Settings(Path.cwd(), **options),
        Progress(),
        context.meta["test_arguments"],
    )
    if arguments and not names:
        raise click.UsageError("Name the test that the arguments after -- are for.")
    tests = [
        find_test(name, arguments, settings.directory, bool(settings.build)) for name in dict.fromkeys(names)
    ] or projects_tests(settings.directory)
    if settings.slurm is not None and settings.device == "cpu":
        raise click.UsageError("--slurm is for GPUs. The CPU device runs where kbisect does.")
    tests = [replace(test, launcher=launcher or test.launcher) for test in tests]
    if test_only:
        return _test_only(tests, settings, progress)
    folder = settings.out.absolute() if settings.out else new_run_folder(settings.directory)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fix.diff").unlink(missing_ok=True)
    reports = investigate(tests, settings, folder, progress)
    text = dumps(reports_document(reports, is_suite=len(names) != 1))
    (folder / "report.json").write_text(text)
    if as_json:
        click.echo(text, nl=False)
    else:
        print_reports(reports, folder, settings.root)
    causes = {report.cause for report in reports} - {None}
    return 125 if causes == {Cause.ENVIRONMENT} else int(bool(causes))


def _test_only(tests: list[Test], settings: Settings, progress: Progress) -> int:
    with open_workbench(tests, settings, progress) as bench:
        if not bench.card:
            bench.prepare_cpu_device()
        runner = bench.gpu if bench.card else bench.cpu
        runs = [
            runner.run(test, Conditions(settings.schedule or "ascending", settings.seed, checking=False))
            for test in tests
        ]
        bench.finish(None)
    for run in runs:
        if run.status is None:
            raise TooSlow(run.test, settings.timeout)
        device = "GPU" if bench.card else "CPU device"
        click.echo(f"{run.test.name}: {'failed' if run.failed else 'passed'} on the {device}")
    return int(any(run.failed for run in runs))
