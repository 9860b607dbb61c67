from functools import partial
from pathlib import Path
from typing import Any

import click

from kbisect.cli.options import FILE_NAME, FOLDER, SplitsAtDashes, testing_options


@click.command("bisect", cls=SplitsAtDashes)
@testing_options
@click.option("--good", metavar="REV", help="An older commit, at which the test passes.")
@click.option("--bad", metavar="REV", help="A newer one, at which it fails.  [default: HEAD]")
@click.option("--broken", metavar="REV", help="An older commit, at which the test fails.")
@click.option("--fixed", metavar="REV", help="A newer one, at which it passes.  [default: HEAD]")
@click.option(
    "--toolkit",
    "toolkits",
    multiple=True,
    type=FOLDER,
    help="A CUDA toolkit's folder. Repeat it, oldest first.",
)
@click.argument("name", metavar="TEST [-- ARGS]", type=FILE_NAME)
def command(
    name: str,
    good: str | None,
    bad: str | None,
    broken: str | None,
    fixed: str | None,
    toolkits: tuple[Path, ...],
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Find the commit that broke or mended a test, or the toolkit."""
    from kbisect.cli.results import ResultsFolder
    from kbisect.cli.session import publish, settings_and_tests
    from kbisect.commands.bisect.search import bisect_commits, bisect_toolkits
    from kbisect.report.bisection import bisection_document, print_bisection
    from kbisect.report.progress import Progress

    homes = list(dict.fromkeys(str(each.absolute()) for each in toolkits))
    if sum(map(bool, (good or bad, broken or fixed, homes))) != 1 or not (good or broken or len(homes) > 1):
        raise click.UsageError("Give --good and --bad, or --broken and --fixed, or at least two --toolkit.")
    for home in homes:
        if not Path(home, "bin/nvcc").is_file():
            raise click.UsageError(f"{home} is no toolkit: it has no bin/nvcc.")
    results = ResultsFolder("bisect", out)
    settings, (test, *others) = settings_and_tests([name], **options)
    if others:
        names = ", ".join(each.ctest.name for each in (test, *others)[:6] if each.ctest.name)
        raise click.UsageError(f"ctest runs {name} in several ways. Name one of its tests, such as: {names}")
    folder = results.open()
    if older := good or broken:
        bisection = bisect_commits(test, (older, bad or fixed or "HEAD"), bool(broken), settings, Progress())
    else:
        bisection = bisect_toolkits(test, homes, settings, Progress())
    document = bisection_document(bisection, settings.root)
    publish(document, folder, as_json, partial(print_bisection, bisection, settings.root))
    return 0 if len(bisection.candidates) == 1 else 125
