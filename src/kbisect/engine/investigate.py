"""The whole job: observe, diagnose, search, minimise, confirm."""

from collections.abc import Sequence
from dataclasses import replace

from kbisect.engine.case import Case
from kbisect.engine.conclude import report_of
from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Artifact
from kbisect.engine.judge import Judge
from kbisect.engine.observe import examine_all
from kbisect.engine.repair import repair
from kbisect.engine.untried import why_untried
from kbisect.model import Diagnosis, Report, Test
from kbisect.support.errors import CannotJudge

# A second opinion is not worth the whole of a long --timeout on a test that a card ends at once.
_SCREEN_SECONDS, _SCREEN_SLOWDOWN = 60, 100


def investigate(engine: Engine, base: Artifact, tests: Sequence[Test], repairs: bool = True) -> list[Report]:
    """One report for each test. They share one fix."""
    cases = [Case(Judge(engine, finding)) for finding in examine_all(engine, base, tests)]
    excuses = _ask_the_screen(engine, base, [case for case in cases if not case.is_beyond_patches], repairs)
    fix = repair(engine, base, cases) if repairs else None
    patterns = engine.rules.patterns(base.sources) if repairs else []
    reports = [
        replace(report_of(case, base, fix, patterns), why_no_opinion=excuses.get(case)) for case in cases
    ]
    any_fails = any(each.failure for each in reports)
    return [
        replace(each, untried=why_untried(engine, base, each, any_fails)) if repairs else each
        for each in reports
    ]


def _ask_the_screen(
    engine: Engine, base: Artifact, cases: Sequence[Case], repairs: bool
) -> dict[Case, str | Diagnosis | None]:
    """Gives the cases their opinions. Returns why any has none."""
    if not cases or not (screen := engine.screen):
        return {}
    engine.progress.say("Asking the CPU device, which can see hazards.")
    slowest = max(run.seconds for case in cases for run in case.finding.runs)
    timeout = min(screen.settings.timeout, _SCREEN_SECONDS + round(_SCREEN_SLOWDOWN * slowest))
    screen = replace(screen, settings=replace(screen.settings, timeout=timeout))
    try:
        opinions = investigate(
            screen, screen.build(base.variant), [case.finding.test for case in cases], repairs
        )
    except CannotJudge as error:
        return dict.fromkeys(cases, str(error))
    for case, opinion in zip(cases, opinions, strict=True):
        if not opinion.finding.is_unjudged:
            case.opinion, case.screen = opinion, Judge(screen, opinion.finding)
    return {case: each.diagnosis for case, each in zip(cases, opinions, strict=True) if not case.opinion}
