"""The guilty kernel as a source file of its own, which is known to compile."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tree_sitter import Node

from kbisect.code.origins import GENERATED
from kbisect.code.ptx.module import Module
from kbisect.code.ptx.program import Program
from kbisect.code.source import declared_name, text_of, walk
from kbisect.code.symbols import demangle, plain_name
from kbisect.code.toolkit import Toolkit
from kbisect.commands.repro.slicing import Line, Place, parsed, slice_of, users_lines
from kbisect.engine.interfaces import Artifact
from kbisect.model import Kernel, Trace
from kbisect.support import tools
from kbisect.support.errors import CannotJudge

OLDEST_ARCHITECTURE = 75  # that CUDA 13 still compiles for

_DEVICE_FLAGS = re.compile(
    r"--?(use_fast_math|expt-relaxed-constexpr|extended-lambda|(ftz|fmad|prec-div|prec-sqrt|std)=[\w+]+)$"
)
_LIBRARY_HEADER = re.compile(
    r"^\s*#\s*include\s*[<\"]((?:cub/|cuda/|cuda_(?!runtime)|cooperative_groups|mma|cuComplex|math_constants|curand_kernel|thrust/(?:complex|functional|tuple|pair))[^>\"]*)",
    re.M,
)
_STANDARD_HEADERS = {
    "cassert": r"\bassert\(",
    "cfloat": r"\b(FLT|DBL)_",
    "climits": r"\b(U?INT|U?L+ONG)_M",
    "cstdint": r"\bu?int\w+_t\b|INT\d+_M",
    "limits": "numeric_limits",
    "type_traits": r"std::(is_|enable_if|conditional)",
}
_OF_PYTORCH = re.compile(r"\b(at|c10|torch)::|\b(C10|CUDA_KERNEL)_[A-Z]")
# What a kernel can use of PyTorch. None of it needs a library to link with.
_PYTORCH_PRELUDE = (
    "#include <ATen/OpMathType.h>",
    "#include <ATen/core/TensorAccessor.h>",
    "#include <c10/util/BFloat16.h>",
    "#include <c10/util/Half.h>",
    "namespace torch { using namespace at; }",
)


class NoProgram(CannotJudge):
    """The report goes without one, for this reason."""


@dataclass(frozen=True)
class SlicedKernel:
    lines: tuple[Line, ...]
    instance: str  # with its namespace and template arguments
    parameters: tuple[tuple[str, str], ...]  # the type and the name of each
    flags: tuple[str, ...]
    architecture: str  # such as 80 or 90a
    ptx: str = ""
    symbol: str = ""
    includes: tuple[str, ...] = ()  # the folders of PyTorch's headers, if it needs them
    has_own_lines: bool = True  # in its PTX, and not the project's

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines).strip("\n")

    shared: int | None = None  # bytes, if its compiler decides that and not its launch

    def origin(self, number: int) -> Place | None:
        return self.lines[number - 1].origin if 0 < number <= len(self.lines) else None


@dataclass(frozen=True)
class _Unit:
    """How the project compiles the kernel."""

    command: Sequence[str]
    directory: Path
    file: Path
    ptx: str = ""


def sliced_kernel(artifact: Artifact, kernel: Kernel, trace: Trace, scratch: Path) -> SlicedKernel:
    """Of the installed artifact. `trace` is of a run of it, if that compiles kernels."""
    unit = _unit_of(artifact, kernel, trace, scratch)
    offered = re.search(r"-arch=compute_(\d+)(\w?)", " ".join(unit.command))
    words = re.sub(r"(-std|-ftz|-fmad) ", r"\1=", " ".join(unit.command)).split()
    flags = tuple(
        each for each in words if _DEVICE_FLAGS.match(each) and not re.search(r"\+\+(0|11|14)", each)
    )
    flags = flags if any("std=" in each for each in flags) else ("-std=c++17", *flags)
    number, suffix = (int(offered[1]), offered[2]) if offered else (0, "")
    architecture = f"{max(number, OLDEST_ARCHITECTURE)}{suffix}"
    executed, problem = _places_in(unit.ptx, kernel.symbol), "it was not found in the source"
    for lines in _slices(artifact.toolkit, unit, kernel.name, executed):
        if (parameters := _parameters(lines, kernel)) is None:
            continue
        sliced = SlicedKernel(tuple(lines), kernel.instance, parameters, flags, architecture)
        if _OF_PYTORCH.search(sliced.text):
            folders = re.findall(r"(?:-I|-isystem)[ =]?(/\S+/torch/include)(?!\S)", " ".join(unit.command))
            sliced = replace(sliced, lines=(*map(Line, _PYTORCH_PRELUDE), *lines), includes=tuple(folders))
        try:
            return _compiled(sliced, artifact.toolkit, scratch, kernel.name)
        except CannotJudge as error:
            problem = tools.first_error(str(error))
    raise NoProgram(f"{kernel.name} could not be cut out of the project: {problem}")


def _unit_of(artifact: Artifact, kernel: Kernel, trace: Trace, scratch: Path) -> _Unit:
    if not kernel.file or kernel.file == GENERATED or artifact.toolkit.is_system_file(kernel.file):
        raise NoProgram(f"{kernel.name} is a library's kernel, or has no source here")
    nvcc = str(artifact.toolkit.nvcc)
    for compiled in trace.compiled.values():
        if re.search(rf"\b{re.escape(kernel.name)}\b", compiled.text):
            # CuPy puts its own headers first, and flushes denormals.
            (file := scratch / "compiled.cu").write_text(re.sub(r"#include [<\"]cupy/.*", "", compiled.text))
            options = [
                each for each in compiled.options if re.match(r"-[DIU]", each) or _DEVICE_FLAGS.match(each)
            ]
            return _Unit([nvcc, "-ftz=true", *options], artifact.tests[0].directory, file)
    if kernel.file.endswith(".py"):
        raise NoProgram(f"{kernel.name} is written in Python, so there is no CUDA source to cut it from")
    for unit in artifact.device_code.units if artifact.device_code else ():
        if Path(kernel.file) in unit.inputs and _places_in(unit.text, kernel.symbol):
            return _Unit(unit.command, unit.directory, unit.source, unit.text)
    return _Unit([nvcc, f"-I{artifact.sources.root}"], artifact.sources.root, Path(kernel.file))


def _places_in(ptx: str, symbol: str) -> set[Place]:
    if not ptx or not (function := Program([module := Module(ptx)]).kernel_named(symbol)):
        return set()
    called = (
        each.text for name, each in module.functions.items() if name in function.text and not each.is_kernel
    )
    places = re.findall(r"\.loc\s+(\d+)\s+(\d+)", function.text + "".join(called))
    return {(str(Path(module.files[int(file)]).resolve()), int(line)) for file, line in set(places)}


def _slices(toolkit: Toolkit, unit: _Unit, name: str, executed: Collection[Place]) -> Iterator[list[Line]]:
    """The most readable first. The last has its macros expanded."""
    for options in (("-Xcompiler", "-fdirectives-only"), ()):
        done = tools.attempt([*unit.command, "-E", *options, unit.file], unit.directory)
        lines = users_lines(done.stdout, unit.directory, toolkit.is_system_file)
        files = dict.fromkeys(Path(line.origin[0]) for line in lines if line.origin)
        texts = (file.read_text(errors="replace") for file in files if file.is_file())
        libraries = dict.fromkeys(header for text in texts for header in _LIBRARY_HEADER.findall(text))
        for body in dict.fromkeys(tuple(slice_of(lines, name, executed, prunes)) for prunes in (True, False)):
            text = "\n".join(line.text for line in body)
            standard = [header for header, use in _STANDARD_HEADERS.items() if re.search(use, text)]
            guarded = [
                "#ifndef __CUDACC_RTC__",
                *(f"#include <{each}>" for each in ("cmath", "cstdio", "cstring", "vector", *standard)),
                "#endif",
            ]
            for headers in dict.fromkeys(((), tuple(libraries))):
                yield [*map(Line, [*guarded, *(f"#include <{each}>" for each in headers), ""]), *body]


def _parameters(lines: Sequence[Line], kernel: Kernel) -> tuple[tuple[str, str], ...] | None:
    functions = walk(parsed(lines).root, "function_definition")
    if not (function := next((each for each in functions if declared_name(each) == kernel.name), None)):
        return None
    listed = next(walk(function.child_by_field_name("declarator") or function, "parameter_list"))
    nodes = [each for each in listed.named_children if each.type != "comment" and text_of(each) != "void"]
    names = [declared_name(each) if each.child_by_field_name("declarator") else "" for each in nodes]
    # The symbol's types have their template arguments and typedefs resolved.
    types = _types_in(kernel.symbol) if kernel.symbol.startswith("_Z") else map(_written_type, nodes, names)
    return tuple(
        (kind, names[index] if index < len(names) and names[index] else f"argument{index}")
        for index, kind in enumerate(types)
    )


def _written_type(parameter: Node, name: str) -> str:
    text = re.sub(rf"\b({name or ' '}|__restrict__)\b|=.*", " ", text_of(parameter))
    return " ".join(text.replace("[]", "*").split())


def _types_in(symbol: str) -> list[str]:
    signature = tools.output_of(["c++filt", "-r", symbol]).strip().replace("(anonymous namespace)::", "")
    types, depth, end = [], 0, len(signature) - 1
    for at in range(end, -1, -1):
        depth += (signature[at] in ")>") - (signature[at] in "(<")
        if not depth or (depth == 1 and signature[at] == ","):
            types.append(signature[at + 1 : end].strip())
            end = at
        if not depth:
            break
    return [each for each in reversed(types) if each]


def _compiled(sliced: SlicedKernel, toolkit: Toolkit, scratch: Path, name: str) -> SlicedKernel:
    file = scratch / "repro.cu"
    file.write_text(
        f"{sliced.text}\nvoid* instance() {{ return (void*){sliced.instance}; }}\n", errors="surrogateescape"
    )
    arch = f"-arch=compute_{sliced.architecture}"
    includes = (f"-I{each}" for each in sliced.includes)
    tools.output_of([toolkit.nvcc, *sliced.flags, *includes, arch, "-lineinfo", "-ptx", file], scratch)
    ptx = file.with_suffix(".ptx").read_text(errors="surrogateescape")
    symbols = [each for each in re.findall(r"\.entry\s+([\w$]+)", ptx) if plain_name(demangle(each)) == name]
    if len(symbols) != 1:
        raise CannotJudge(f"{len(symbols)} kernels have that name")
    return replace(sliced, ptx=ptx, symbol=symbols[0])
