"""Puts the checks together: all of them on request, and those that can spare `run` its work."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kbisect.code.toolkit import Toolkit, Version, dotted, find_toolkit
from kbisect.commands.doctor import architecture, job, machine, staleness
from kbisect.commands.doctor.loading import Loaded, load, loading_problems, path_problems
from kbisect.devices.gpu.card import Driver, ask
from kbisect.model import Card, Cause, Remark
from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.known_recipes import known_recipes


def check_up(
    binary: Path | None, card: int | None, job_id: str | None, with_cupy: bool, build: str | None = None
) -> tuple[dict[str, str], list[Remark]]:
    """Facts and findings. With `card`, the GPU is elsewhere, so this machine's is not asked."""
    toolkit = None
    with ThreadPoolExecutor() as pool:
        asking = None if card else pool.submit(ask, with_smoke_test=True)
        with suppress(CannotJudge):
            toolkit = find_toolkit()
        compiling = pool.submit(list, machine.rejected_compiler(toolkit) if toolkit else iter(()))
        loaded = load(binary, {}) if binary else None
        driver = asking.result() if asking else None
    release, card = toolkit.release if toolkit else None, card or (driver.architecture if driver else None)
    findings: list[Remark] = []
    if loaded:
        findings += binary_problems(loaded, card, driver.cuda_version if driver else None, release)
    if card and not any(each.cause == Cause.ARCH for each in findings):
        findings += architecture.unsupported_card(card, release if not loaded else None)
    if driver:
        runtime = (loaded.runtime_version or loaded.built_with) if loaded else release
        problems = list(machine.driver_problems(driver, runtime))
        findings += problems or (machine.cupy_problems() if with_cupy else ())
        findings += job.unbound_ranks(driver.count)
    if number := job_id or os.environ.get("SLURM_JOB_ID"):
        findings += job.memory_limit(number, must_exist=bool(job_id))
    findings += [*path_problems(), *compiling.result()]
    if loaded and binary:
        recipes = known_recipes(Path(os.path.abspath(binary)), Path.cwd(), build)
        findings += [*staleness.older_than_sources(recipes), *staleness.other_flags(recipes)]
        if toolkit and not any(recipe.is_nvcc and "/" in recipe.words[0] for recipe in recipes):
            findings += machine.other_toolkit(toolkit, loaded.built_with)
    findings.sort(key=lambda each: (not each.is_fatal, not (job_id and each.cause == Cause.OOM)))
    return dict(_facts(toolkit, driver, loaded)), findings


def binary_problems(
    loaded: Loaded, card: int | None, driver: Version | None, toolkit: Version | None
) -> Iterator[Remark]:
    if card:
        yield from architecture.missing_code(loaded.files, card, toolkit)
    if card and driver:
        yield from architecture.ptx_too_new(loaded.files, card, driver)
    yield from loading_problems(loaded)


def before_a_run(
    program: Path, environment: Mapping[str, str], card: Card | None, toolkit: Toolkit
) -> list[Remark]:
    number, driver = (card.architecture, card.cuda_version) if card else (None, None)
    return [*binary_problems(load(program, environment), number, driver, toolkit.release), *path_problems()]


def _facts(
    toolkit: Toolkit | None, driver: Driver | None, loaded: Loaded | None
) -> Iterator[tuple[str, str]]:
    if driver:
        card = f"{driver.name}, sm_{driver.architecture}; {driver.count} visible"
        yield "gpu", card if driver.name else "none that can be used"
    if driver and driver.cuda_version:
        support = f"{driver.release or 'It'} supports up to CUDA {dotted(driver.cuda_version)}."
        yield "driver", f"{support} nvidia-smi shows that number; it is no toolkit's."
    yield "nvcc", f"CUDA {dotted(toolkit.release)}, {toolkit.nvcc}" if toolkit else "not found"
    if loaded:
        built_with = loaded.built_with
        yield "built_by", f"CUDA {dotted(built_with)}" if built_with else "a toolkit that left no mark"
        yield "runtime", str(loaded.runtime or "linked in, or none")
        holders = (each for each in loaded.files if each.modules)
        code = (f"{each.path.name}: {architecture.listed(each.modules)}" for each in holders)
        yield "code", "\n".join(code) or "no kernels"
