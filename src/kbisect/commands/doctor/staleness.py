"""Objects that the build would make differently today."""

import re
from collections.abc import Iterator, Sequence

from kbisect.code.binary import read_elf
from kbisect.commands.doctor.architecture import listed
from kbisect.model import Cause, Remark
from kbisect.workspace.builds.recipes import Recipe


def older_than_sources(recipes: Sequence[Recipe]) -> Iterator[Remark]:
    stale = [
        (recipe.output, source)
        for recipe in recipes
        for source in recipe.sources
        if recipe.output
        and recipe.output.is_file()
        and source.is_file()
        and source.stat().st_mtime > recipe.output.stat().st_mtime
    ]
    if stale:
        evidence = "; ".join(f"{made.name} is older than {source.name}" for made, source in stale[:3])
        yield Remark(
            Cause.ENVIRONMENT,
            "The build is older than its sources.",
            "Rebuild it.",
            f"{evidence}.",
            is_fatal=False,
        )


def other_flags(recipes: Sequence[Recipe]) -> Iterator[Remark]:
    """Make remakes nothing when flags change. Of those, the architectures can be read back."""
    for recipe in recipes:
        wanted = set(map(int, re.findall(r"\b(?:sm|compute)_(\d+)", " ".join(recipe.words))))
        if not (wanted and recipe.cuda_sources and recipe.output and recipe.output.is_file()):
            continue
        coded = set(map(int, re.findall(r"\bsm_(\d+)", " ".join(recipe.words))))
        held = [each for module in read_elf(recipe.output).modules for each in module]
        if held and (not wanted & (numbers := {each.architecture for each in held}) or coded - numbers):
            yield Remark(
                Cause.ENVIRONMENT,
                f"{recipe.output.name} was compiled with other flags than the build has now.",
                "Rebuild from clean: make does not notice a change of flags.",
                f"It holds {listed([held])}, and the build asks for {', '.join(map(str, sorted(wanted)))}.",
                is_fatal=False,
            )
            return
