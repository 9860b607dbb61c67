"""PTX with line numbers, compiled into the cache by the project's own commands."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from kbisect.code.device_code import DeviceCode, Unit
from kbisect.engine.interfaces import T
from kbisect.model import Files
from kbisect.support import cache, tools
from kbisect.support.defaults import DEFAULT_BUILD_TIMEOUT
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.architectures import ARCHITECTURE_FLAGS, architecture_for_ptx
from kbisect.workspace.builds.build import run_compiler
from kbisect.workspace.builds.overlay import Overlay, overlay_of
from kbisect.workspace.builds.recipes import COMPILES_ONLY, INPUT_FILES, Recipe, sources_behind

_DROPPED = (
    rf"{INPUT_FILES}|{COMPILES_ONLY}|--?(shared|keep|fatbin|cubin)|-G|--device-debug|-v|--verbose|-dlto"
)
_Job = TypeVar("_Job")


def compile_cached(
    command: Sequence[str], directory: Path, suffix: str, seconds: float = DEFAULT_BUILD_TIMEOUT
) -> tuple[Path, list[Path], bool]:
    """Runs a compiler unless it has seen these inputs. Returns the output, the inputs and whether it ran."""
    if known := compiled_before(command, directory, suffix):
        return *known, False
    return *_run(command, directory, suffix, seconds), True


def _run(
    command: Sequence[str], directory: Path, suffix: str, seconds: float, overlay: Overlay | None = None
) -> tuple[Path, list[Path]]:
    key = (listing := _listing_of(command, directory)).stem
    listing.parent.mkdir(parents=True, exist_ok=True)
    draft = listing.with_name(f"{key}-{os.getpid()}-{threading.get_ident()}{suffix}")
    start, environment = time.time_ns(), {**os.environ, **(overlay.variables if overlay else {})}
    environment["CCACHE_DISABLE"] = "1"  # it may stand in for the compiler, and would not see an overlay
    try:
        outputs = ("-MD", "-MF", str(draft.with_suffix(".d")), "-o", str(draft))
        if (done := run_compiler([*command, *outputs], directory, seconds, environment)).returncode:
            raise DoesNotCompile(tools.telling_lines(log := done.stdout + done.stderr), log)
    except BaseException:
        for each in (draft, draft.with_suffix(".d")):
            each.unlink(missing_ok=True)
        raise
    draft.with_suffix(".d").replace(listing)
    output, inputs = _by_content(listing, directory, suffix, overlay.files_read if overlay else {})
    if any(each.exists() and start < each.stat().st_ctime_ns <= time.time_ns() for each in inputs):
        # Edited meanwhile, so the output must not be found again by what the file holds now.
        output = draft.with_stem(f"{key}-{start}")
    return draft.replace(output), inputs


def compiled_before(
    command: Sequence[str], directory: Path, suffix: str, patch: Files | None = None
) -> tuple[Path, list[Path]] | None:
    """The output and the inputs, if the cache has it for the sources as they are now, or with a patch."""
    listing = _listing_of(command, directory)
    known = _by_content(listing, directory, suffix, patch or {}) if listing.exists() else None
    return known if known and known[0].exists() else None


def compile_ahead(code: DeviceCode, patch: Files, seconds: float) -> bool:
    """Fills the cache for a patch that is not in the sources yet. Returns whether it had to compile."""
    has_compiled = False
    for unit in code.units:
        command = _to_ptx(unit.command, unit.source)
        if _patched(unit.inputs, patch) and not compiled_before(command, unit.directory, ".ptx", patch):
            with overlay_of(patch) as overlay:
                _run(command, unit.directory, ".ptx", seconds, overlay)
            has_compiled = True
    return has_compiled


def _patched(inputs: Sequence[Path], patch: Files) -> dict[Path, bytes]:
    """By the names that the compiler knows them by."""
    return {each: patch[file] for file in patch for each in inputs if each.exists() and each.samefile(file)}


def _listing_of(command: Sequence[str], directory: Path) -> Path:
    """Of the files that it last read."""
    key = cache.digest(
        str(directory),
        _identity(shutil.which(command[0]) or command[0]),
        os.environ.get("NVCC_APPEND_FLAGS", ""),
        os.environ.get("NVCC_PREPEND_FLAGS", ""),
        *command,
    )
    return cache.root() / "compiled" / f"{key}.d"


def _by_content(listing: Path, directory: Path, suffix: str, patch: Files) -> tuple[Path, list[Path]]:
    rule = listing.read_text(errors="surrogateescape").replace("\\\n", " ").partition("\n")[0]
    inputs = [
        Path(os.path.normpath(directory / word))
        for word in shlex.split(rule.partition(": ")[2].replace("'", "\\'"))
    ]
    patched = _patched(inputs, patch)
    digests = (cache.digest(patched[each]) if each in patched else _content_digest(each) for each in inputs)
    return listing.with_name(cache.digest(listing.stem, *digests) + suffix), inputs


@lru_cache
def _identity(compiler: str) -> str:
    """The same name can stand for another toolkit tomorrow."""
    return compiler + tools.attempt([compiler, "--version"]).stdout


def _content_digest(path: Path) -> str:
    if not path.exists():
        return ""
    status = path.stat()
    return _digest_of_version(path, status.st_ctime_ns, status.st_size, status.st_ino)


@lru_cache(maxsize=8192)
def _digest_of_version(path: Path, *_version: int) -> str:
    return cache.digest(path.read_bytes())


def compile_device_code(
    recipes: Sequence[Recipe], seconds: float = DEFAULT_BUILD_TIMEOUT
) -> tuple[DeviceCode, bool]:
    """From the sources as they are now. Also returns whether it had to compile."""
    jobs = dict.fromkeys(_job(recipe, source) for recipe in recipes for source in recipe.cuda_sources)
    made = side_by_side(lambda job: _compile(seconds, *job), jobs)
    names = {recipe.output.name for recipe in recipes if recipe.output and recipe.links}
    code = DeviceCode([unit for unit, _ in made], {name: sources_behind(name, recipes) for name in names})
    return code, any(is_fresh for _, is_fresh in made)


def side_by_side(work: Callable[[_Job], T], jobs: Iterable[_Job]) -> list[T]:
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(work, jobs))
    finally:
        # An interrupt does not wait for the compilers: they are stopped as the sources are put back.
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


def _job(recipe: Recipe, source: Path) -> tuple[tuple[str, ...], Path, Path, bool]:
    line = " ".join(recipe.words)
    relocatable = bool(re.search(r" (-dc|--device-c|(-rdc|--relocatable-device-code)[ =]true)\b", line))
    command = recipe.without(_DROPPED, ARCHITECTURE_FLAGS) + ["-rdc=true"] * relocatable
    if architecture := architecture_for_ptx(recipe):
        command.append(f"-arch=compute_{architecture}")
    return tuple(command), recipe.directory, source, relocatable


def _to_ptx(command: Sequence[str], source: Path) -> tuple[str, ...]:
    return (*command, "-ptx", "-lineinfo", str(source))


def _compile(
    seconds: float, command: Sequence[str], directory: Path, source: Path, relocatable: bool
) -> tuple[Unit, bool]:
    path, inputs, is_fresh = compile_cached(_to_ptx(command, source), directory, ".ptx", seconds)
    text = path.read_text(errors="surrogateescape")
    return Unit(source, inputs, text, relocatable, command, directory), is_fresh
