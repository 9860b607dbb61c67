"""Builds an extension into the cache by the project's own commands, with line numbers and PTX added."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path

from kbisect.code.architectures import default_architecture
from kbisect.code.hunks import hunks_of
from kbisect.model import Entry
from kbisect.support import cache, tools
from kbisect.support.errors import DoesNotCompile
from kbisect.workspace.builds.architectures import ARCHITECTURE_FLAGS, architecture_for_ptx
from kbisect.workspace.builds.build import run_compiler
from kbisect.workspace.builds.recipes import COMPILES_ONLY, Recipe
from kbisect.workspace.builds.side_ptx import compile_cached, compiled_before, side_by_side

_THROWS = Path(__file__).with_name("throws.cc")
_HOST_FLAGS = ("-g1", "-fno-optimize-sibling-calls")  # lines for every caller, and nothing that is slow
_HIDES_LINES = r"-g\d?|--debug|-s|-Wl,(-s|--strip-\w+)"
_RELOCATABLE = r"-dc|--device-c|(-rdc|--relocatable-device-code)(=true)?"


class Effort(IntEnum):
    NONE = 0
    KERNELS = 1
    WHOLE = 2


@dataclass(frozen=True)
class Text:
    """A source that the test wrote from strings."""

    plain: bytes
    marked: bytes  # with the lines that they stand on


class Compiler:
    def __init__(self, seconds: float, announce: Callable[[Path], object]) -> None:
        """`announce` is told of each file that is to be compiled whole."""
        self._seconds, self._announce = seconds, announce
        self.card: int | None = None  # the architecture of the GPU, if the test is to run on one
        self.has_plain_host = True  # no patch reaches host code
        self.may_swap = False  # the kernels of an object for new ones, and keep its host code
        self._hosts: dict[object, dict[bytes, Path]] = defaultdict(dict)  # objects by command, then text

    def forget_hosts(self) -> None:
        self._hosts.clear()

    def build(
        self, recipes: Sequence[Recipe], texts: Mapping[Path, Text], home: Path | None
    ) -> tuple[Path, Effort]:
        """`home` is the folder of the user's own copy."""
        units = [each for each in recipes if each.sources and not each.links]
        objects = side_by_side(partial(self._object, texts), units)
        made = {unit.output: path for unit, (path, _) in zip(units, objects, strict=True)}
        for recipe in (each for each in recipes if each not in units):
            made[recipe.output] = self._link(recipe, made, home)
        return made[recipes[-1].output], max((effort for _, effort in objects), default=Effort.NONE)

    def _object(self, texts: Mapping[Path, Text], recipe: Recipe) -> tuple[Path, Effort]:
        file, flags = recipe.sources[0], self._flags(recipe)
        hosts, text = self._hosts[file, *flags], texts.get(file)
        if text:
            name = f"compiled/{cache.digest(text.marked)}{file.suffix}"
            file = cache.cached(name, lambda out: out.write_bytes(text.marked))
        plain, whole = text.plain if text else b"", (*flags, "-c", str(file))
        host = next((hosts[old] for old in hosts if _differs_in_kernels_alone(old, plain)), None)
        can_swap = self.may_swap and not recipe.has(_RELOCATABLE)
        known = compiled_before(whole, recipe.directory, ".o")
        if host and can_swap and not known:
            if not recipe.cuda_sources:
                return host, Effort.NONE
            command = (*flags, "-fatbin", str(file))
            kernels, _, is_fresh = compile_cached(command, recipe.directory, ".fatbin", self._seconds)
            return _with_kernels(host, kernels), Effort.KERNELS if is_fresh else Effort.NONE
        if not known:
            self._announce(recipe.sources[0])
        made = (known or compile_cached(whole, recipe.directory, ".o", self._seconds))[0]
        if self.has_plain_host:
            hosts.setdefault(plain, made)
        return made, Effort.NONE if known else Effort.WHOLE

    def _flags(self, recipe: Recipe) -> list[str]:
        sources = (re.escape(word) for word in recipe.words[1:] if recipe.path(word) in recipe.sources)
        dropped = "|".join([*sources, "-c", _HIDES_LINES])
        if not recipe.is_nvcc:
            return [*recipe.without(dropped, "-o"), *_HOST_FLAGS]
        flags = self._for_the_device(recipe, f"{dropped}|{COMPILES_ONLY}")
        flags += ["-rdc=true"] * recipe.has("-dc|--device-c")
        return [*flags, "-lineinfo", "-Xcompiler", ",".join(_HOST_FLAGS)]

    def _for_the_device(self, recipe: Recipe, dropped: str) -> list[str]:
        """The CPU device needs PTX, and only one architecture of the many that take their time."""
        target = architecture_for_ptx(recipe) or self.card or default_architecture()
        if self.card:
            return [*recipe.without(dropped, "-o"), f"-gencode=arch=compute_{target},code=compute_{target}"]
        kept = recipe.without(f"{dropped}|-G|--device-debug", ARCHITECTURE_FLAGS)
        return [*kept, f"-gencode=arch=compute_{target},code=[sm_{target},compute_{target}]"]

    def _link(self, recipe: Recipe, made: Mapping[Path | None, Path], home: Path | None) -> Path:
        if recipe.is_nvcc:
            words = self._for_the_device(recipe, _HIDES_LINES)
        else:
            words = [*recipe.without(_HIDES_LINES, "-o"), *self._throws()]
        command = [str(made.get(recipe.path(word), word)) for word in _with_wheels_libraries(words)]
        if home:
            command = [re.sub(r"\$\{?ORIGIN\}?", lambda _: str(home), word) for word in command]
        given = (recipe.path(word) for word in command if word.endswith((".o", ".a")))
        contents = (each.read_bytes() for each in given if each not in made.values() and each.is_file())
        key = cache.digest(str(recipe.directory), *command, *contents)

        def link(output: Path) -> None:
            done = run_compiler([*command, "-o", output], recipe.directory, self._seconds)
            if done.returncode:
                raise DoesNotCompile(tools.telling_lines(done.stdout + done.stderr))

        return cache.cached(f"compiled/extension-{key}{'.so' if recipe.links else '.o'}", link)

    def _throws(self) -> list[str]:
        command = ["g++", "-O2", "-fPIC", "-fno-exceptions", "-Wall", "-Wextra", "-c", str(_THROWS), "-o"]
        name = f"runtime/throws-{cache.digest(_THROWS.read_bytes())}.o"
        made = cache.cached(name, lambda out: tools.output_of([*command, out]))
        return [str(made), "-Wl,--wrap=__gxx_personality_v0", "-lstdc++", "-ldl"]


def _with_wheels_libraries(words: Sequence[str]) -> Iterator[str]:
    """A toolkit from pip has no lib64, and no library without a version in its name."""
    named = (Path(word[2:]) for word in words if re.fullmatch(r"-L.*/nvidia/cu\d+/lib(64)?", word))
    if not (folder := next((each.with_name("lib") for each in named), None)):
        yield from words
        return
    for word in words:
        versioned = next(folder.glob(f"lib{word[2:]}.so.*"), None) if re.fullmatch(r"-l\w+", word) else None
        yield f"-l:{versioned.name}" if versioned else word
    yield f"-L{folder}"


def _differs_in_kernels_alone(old: bytes, new: bytes) -> bool:
    return all(each.is_device_code for each in hunks_of(Path("text.cu"), Entry(old, 0), Entry(new, 0)))


def _with_kernels(host: Path, kernels: Path) -> Path:
    """An object's device code is one section, which its host code knows only by where it starts."""
    command = ["objcopy", f"--update-section=.nv_fatbin={kernels}", str(host)]
    return cache.cached(f"compiled/{cache.digest(*command)}.o", lambda out: tools.output_of([*command, out]))
