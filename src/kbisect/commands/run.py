"""`kbisect run`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from kbisect.commands.setup import open_engine
from kbisect.engine.interfaces import Progress
from kbisect.engine.investigate import Watcher, investigate
from kbisect.engine.observe import stopped
from kbisect.engine.steps import files_of
from kbisect.model import Conditions, Observation, Report, Test, Variant
from kbisect.repair.library import Library
from kbisect.report.progress import rule_failure
from kbisect.support.errors import Obstacle, TooSlow
from kbisect.support.settings import Settings
from kbisect.workspace import outputs


def run(
    tests: Sequence[Test],
    settings: Settings,
    folder: Path,
    progress: Progress,
    watcher: Watcher | None = None,
) -> list[Report]:
    library = Library(settings.directory, settings.patches)
    try:
        with open_engine(tests, settings, progress, library) as (engine, builder):
            builder.expect_failures()
            reports = investigate(engine, engine.build(Variant()), tests, watcher=watcher)
            reports = with_patches_saved(reports, folder, settings.apply)
            fix = next((each.fix for each in reports if each.fix), None)
            warnings = builder.finish(files_of(fix.steps) if fix and settings.apply else None)
    except Obstacle as obstacle:  # there is a GPU, and it cannot be used
        return [Report(finding := stopped(test, obstacle.remark), "gpu", finding.diagnosis) for test in tests]
    warnings += map(rule_failure, library.failures.values())
    return [replace(each, warnings=tuple(warnings), rebuilds=builder.rebuilds) for each in reports]


def with_patches_saved(reports: Sequence[Report], folder: Path, applied: bool = False) -> list[Report]:
    @cache
    def save(name: str, diff: bytes) -> Path:
        return outputs.write(folder / name, diff)

    def saved(report: Report) -> Report:
        fix, partial, name = report.fix, report.partial, f"partial-{report.finding.test.program.name}.diff"
        fix = fix and replace(fix, path=save("fix.diff", fix.diff), applied=applied)
        partial = partial and replace(partial, path=save(name, partial.diff))
        opinion = report.opinion and replace(report.opinion, partial=partial)
        return replace(report, fix=fix, partial=partial, opinion=opinion)

    return list(map(saved, reports))


def only_test(tests: Sequence[Test], settings: Settings, progress: Progress) -> tuple[list[Observation], str]:
    """One run of each, and the device's name."""
    conditions = Conditions(settings.schedule or "ascending", settings.seed, checking=False)
    with open_engine(tests, settings, progress) as (engine, builder):
        artifact = engine.build(Variant())
        runs = [engine.observe(artifact, test, conditions) for test in tests]
        builder.finish()
    if slow := next((each for each in runs if each.status is None), None):
        raise TooSlow(slow.test, settings.timeout)
    return runs, engine.device.name
