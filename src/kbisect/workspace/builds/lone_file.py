"""Builds one .cu file that has no build, with the flags that it turns out to need."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.code import source
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.workspace.builds.architectures import ARCHITECTURE_FLAGS, members_of
from kbisect.workspace.builds.checks import is_test_code
from kbisect.workspace.builds.linking import lacks_definitions, libraries_for
from kbisect.workspace.builds.own_build import OwnBuild, folder_for, own_build
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, Recipe

_LADDER = ("80", "90", "90a")  # the CPU device runs each
_MOST_ATTEMPTS = 12
_COMMENT = re.compile(r"^[ \t]*(?://|/?\*).*?\bnvcc[ \t]+(.*?)[ \t]*(?:\*/|&&|;|\r|$)", re.M)
# What changes the program, and neither runs nor writes anything else.
_TAKEN_FROM_A_COMMENT = re.compile(
    rf"(?:{ARCHITECTURE_FLAGS}|--?std|-rdc|--?default-stream|--?(?:fmad|ftz|prec-div|prec-sqrt|maxrregcount))=[\w=,+]+"
    r"|-[DU]\w+(=[\w.+-]*)?|-I[\w./+-]+|-O\d|--?use_fast_math|--?(expt-)?(extended-lambda|relaxed-constexpr)"
)
_TAKES_A_VALUE = re.compile(
    rf"{ARCHITECTURE_FLAGS}|--?(std|rdc|default-stream|fmad|ftz|prec-div|prec-sqrt|maxrregcount)"
)
_FLAG_FOR = {
    r"separate compilation mode|Unresolved extern|-rdc=true": "-rdc=true",
    r"-extended-lambda": "--extended-lambda",
    r"--expt-relaxed-constexpr": "--expt-relaxed-constexpr",
}
_NEEDS_CPP20 = re.compile(
    r"^\s*concept\s+\w+\s*=|\brequires\b[^;\n]*[<(]|\bconsteval\b|<=>|<(span|bit|ranges|numbers|concepts|format)>",
    re.M,
)
_SPECIFIC_ARCHITECTURE = re.compile(r"(?:-arch|--gpu-architecture)=sm_(\d+a)")
_NEEDS_90A = re.compile(r"wgmma|setmaxnreg|__CUDA_ARCH_FEAT_SM90_ALL")
_NEEDS_90 = re.compile(r"__cluster_dims__|this_cluster|cp\.async\.bulk|__CUDA_ARCH__\s*(>=|==)\s*900")
_READ_BY_A_SHELL = re.compile(r'[$`"\\]')
_MISSING_HEADER = re.compile(r"fatal error: (.+): No such file")
_LOCAL_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"\n]+)"', re.M)


@dataclass(frozen=True)
class _Attempt:
    sources: tuple[Path, ...]
    architecture: tuple[str, ...]  # nvcc's flags for it
    flags: tuple[str, ...]
    libraries: tuple[str, ...] = ()


def is_lone_program(file: Path) -> bool:
    return file.suffix == ".cu" and is_test_code(file)


def build_lone_file(file: Path, root: Path, seconds: float) -> OwnBuild:
    """Each complaint of nvcc that a flag can answer leads to another attempt."""
    toolkit, program = find_toolkit(), folder_for(file, root) / file.stem
    attempt, first_errors = _first_attempt(file, toolkit), list[str]()
    for _ in range(_MOST_ATTEMPTS):
        build = _build_of(attempt, program, toolkit, seconds)
        try:
            build.run()
            return build.saved()
        except DoesNotCompile as error:
            if mended := _answer_to(error.log, attempt, build, toolkit, root):
                attempt, first_errors = mended, []
                continue
            first_errors.append(str(error))
            if lacks_definitions(error.log) or not (newer := _with_newer_architecture(attempt)):
                break
            attempt = newer
    raise DoesNotCompile(
        f"{file.name} does not build by itself. If it needs flags, put them in a comment, as in "
        f"`// nvcc -DN=4 {file.name}`, or give --build COMMAND.\n{''.join(first_errors[:1])}"
    )


def _build_of(attempt: _Attempt, program: Path, toolkit: Toolkit, seconds: float) -> OwnBuild:
    nvcc, folder = (str(toolkit.nvcc), *attempt.architecture), attempt.sources[0].parent
    words = (*nvcc, "-g", "-lineinfo", f"-I{folder}", *attempt.flags, *map(str, attempt.sources))
    if unsafe := next(filter(_READ_BY_A_SHELL.search, (*words, str(program))), None):
        raise CannotJudge(
            f'nvcc would let a shell read {unsafe}. Give the file a path with no $, `, \\ or ".'
        )
    # nvcc from pip does not find its own libraries.
    link = (*nvcc, *{"-rdc=true"}.intersection(attempt.flags), f"-L{toolkit.include.with_name('lib')}")
    return own_build(program, [Recipe(folder, words)], Recipe(folder, (*link, *attempt.libraries)), seconds)


def _first_attempt(file: Path, toolkit: Toolkit) -> _Attempt:
    texts = [each.read_text(errors="replace") for each in _with_local_headers(file)]
    asked, text = list(_flags_in_a_comment(texts[0])), "\n".join(texts)
    architecture = [each for each in asked if re.fullmatch(ARCHITECTURE_FLAGS, each.partition("=")[0])]
    flags = [each for each in asked if each not in architecture]
    architecture = [
        _flag_for(found[1]) if (found := _SPECIFIC_ARCHITECTURE.fullmatch(each)) else each
        for each in architecture
    ]
    if not any("std=" in each for each in flags):
        flags.append("-std=c++20" if _NEEDS_CPP20.search(text) else "-std=c++17")
    if re.search(r"#\s*pragma\s+omp\b", text):
        flags.append("-Xcompiler=-fopenmp")
    card = max(members_of("native", str(toolkit.nvcc)), default=0)
    needed = 90 if _NEEDS_90.search(text) else 80
    guess = "90a" if _NEEDS_90A.search(text) and card in (0, 90) else str(card or needed)
    return _Attempt((file,), tuple(architecture or [_flag_for(guess)]), tuple(flags))


def _flag_for(architecture: str) -> str:
    """-arch=sm_90a would compile for plain sm_90 too, and fail."""
    return f"-gencode=arch=compute_{architecture},code=[sm_{architecture},compute_{architecture}]"


def _with_local_headers(file: Path) -> list[Path]:
    found = [file]
    for each in found:
        names = _LOCAL_INCLUDE.findall(each.read_text(errors="replace"))
        headers = (Path(os.path.normpath(each.parent / name)) for name in names)
        found += [one for one in dict.fromkeys(headers) if one.is_file() and one not in found]
    return found


def _flags_in_a_comment(text: str) -> Iterator[str]:
    """A file that is posted often says how it is compiled."""
    line = next((each for each in _COMMENT.findall(text) if re.search(r"\.cu\b", each)), "")
    with suppress(ValueError):
        words = iter(shlex.split(line))
        for word in words:
            if _TAKES_A_VALUE.fullmatch(word) or word in ("-D", "-U", "-I"):
                word += "=" * (len(word) > 2) + next(words, "")
            if _TAKEN_FROM_A_COMMENT.fullmatch(word):
                yield word


def _answer_to(log: str, attempt: _Attempt, build: OwnBuild, toolkit: Toolkit, root: Path) -> _Attempt | None:
    flags = [flag for complaint, flag in _FLAG_FOR.items() if re.search(complaint, log)]
    if header := _MISSING_HEADER.search(log):
        flags += (f"-I{each}" for each in _folders_that_hold(header[1], attempt.sources[0], root)[:1])
    if new := [each for each in flags if each not in attempt.flags]:
        return replace(attempt, flags=(*attempt.flags, *new))
    libraries = libraries_for(log, toolkit, build.directory)
    if new := [each for each in dict.fromkeys(libraries) if each not in attempt.libraries]:
        return replace(attempt, libraries=(*attempt.libraries, *new))
    if lacks_definitions(log) and (more := _companions(build, toolkit) - set(attempt.sources)):
        return replace(attempt, sources=(*attempt.sources, *sorted(more)))
    return None


def _folders_that_hold(header: str, file: Path, root: Path) -> list[Path]:
    """Those in the project from which the name leads to a file, the nearest to the source first."""
    found = (str(each) for each in source.files_under([root], (Path(header).name,)))
    folders = [Path(each.removesuffix(header)) for each in found if each.endswith(f"/{header}")]
    return sorted(folders, key=lambda each: len(Path(os.path.relpath(each, file.parent)).parts))


def _companions(build: OwnBuild, toolkit: Toolkit) -> set[Path]:
    """The sources that are named after its headers, beside those or beside itself."""
    headers = [each for each in build.known_inputs or () if not toolkit.is_system_file(str(each))]
    named = (
        folder / f"{header.stem}{suffix}"
        for header in headers
        for folder in (header.parent, build.steps[0].directory)
        for suffix in SOURCE_SUFFIXES
    )
    return {each for each in named if each.is_file() and each not in headers and not is_test_code(each)}


def _with_newer_architecture(attempt: _Attempt) -> _Attempt | None:
    """An intrinsic that an architecture lacks is only an unknown name, so any error may mean this."""
    named = re.findall(r"_(\d+)(a?)\b", " ".join(attempt.architecture))
    newest = max(((int(number), suffix) for number, suffix in named), default=(0, ""))
    for each in _LADDER:
        if (int(each[:2]), each[2:]) > newest:
            return replace(attempt, architecture=(_flag_for(each),))
    return None
