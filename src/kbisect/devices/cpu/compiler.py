"""Compiles the device's native parts at first use: the runtime against the user's own CUDA headers."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby
from pathlib import Path

import scipy_openblas32

from kbisect.code.toolkit import Toolkit
from kbisect.devices import codec
from kbisect.support import tools
from kbisect.support.cache import cached, digest

NATIVE = Path(__file__).parent / "native"
OPENBLAS = Path(scipy_openblas32.get_lib_dir()) / scipy_openblas32.get_library(fullname=True)

_CXX = (
    "g++",
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fcf-protection=none",
    "-U_FORTIFY_SOURCE",
    "-Wall",
    "-Wextra",
)
_C = (
    "gcc",
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-fno-plt",
    "-w",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-stack-protector",
)
# Each is compiled as one, so that the checkers are inlined into its executor.
_FAST_UNITS = (("core", "executor", "checks"), ("warps",))
# The stand-ins' files start with these names. Each library's are compiled if the toolkit has its header.
_LIBRARIES = {
    "cublas": "cublas_v2.h",
    "cufft": "cufft.h",
    "curand": "curand.h",
    "cusolver": "cusolverDn.h",
    "cusparse": "cusparse.h",
}
# What these declare and the stand-ins lack is refused by name.
_API_HEADERS = (
    *(
        "cuda_runtime_api.h",
        "cuda.h",
        *_LIBRARIES.values(),
        "cublas.h",
        "cublasLt.h",
        "cublasXt.h",
        "cufftXt.h",
    ),
    *("cusolverMg.h", "cusolverRf.h", "cusolverSp.h", "cusolverSp_LOWLEVEL_PREVIEW.h"),
    *("cudnn.h", "npp.h", "nvjpeg.h"),
)
_DECLARATION = re.compile(
    r"\b(?:cudaError_t|CUresult|\w+Status(?:_t)?|cufftResult"
    r"|(?:void|int|float|double|cu\w*Complex)(?=\s+cublas[A-Z]))"  # cuBLAS's legacy calls give no status
    r"\s+(?:__attribute__ ?\(\([^;]*?\)\)\s+)?((?:cu|npp|nvjpeg)\w+)\s*\([^;{]*;"
)
_ENUMERATOR = re.compile(
    r"\b((?:CUDA_[RC]|CUBLAS_COMPUTE|CUSPARSE_MATRIX_TYPE"
    r"|CUBLASLT_(?:EPILOGUE|MATMUL_DESC|MATMUL_PREF|MATRIX_LAYOUT|ORDER))_\w+)\s*="
)
# These never touch the device, so NVIDIA's own code can serve them.
_HOST_ONLY = re.compile(
    r"curand(?!Generate(?!Seeds)|CreatePoisson)|cusparse\w+Mat(Descr|Type|"
    r"IndexBase|FillMode|DiagType)$|\w+GetProperty$|cufftGetVersion"
)


@cache
def _processor_features() -> frozenset[str]:
    return frozenset(Path("/proc/cpuinfo").read_text().split())


def _instruction_set() -> tuple[str, ...]:
    features = _processor_features()
    return ("-mavx2", "-mfma", "-mbmi", "-mbmi2") if {"avx2", "fma", "bmi2"} <= features else ()


@cache
def _fingerprint(*folders: str) -> str:
    sources = (path.read_bytes() for folder in folders for path in sorted((NATIVE / folder).iterdir()))
    return digest(codec.fingerprint(), *_instruction_set(), *sources)


def compile_kernel(code: str, observed: bool) -> Path:
    return _library(code, "-O2", f"-DKB_OBSERVED={observed:d}")


def compile_routines(code: str) -> Path:
    return _library(code, *_routine_options())


@cache
def routines_fingerprint() -> str:
    return digest(_fingerprint("kernel"), *_C, *_routine_options())


def _routine_options() -> tuple[str, ...]:
    wide = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
    vectors = [f"-m{name}" for name in wide] if _processor_features().issuperset(wide) else []
    return ("-O3", "-fno-trapping-math", "-fno-thread-jumps", "-DKB_OBSERVED=0", *vectors)


def _library(code: str, *options: str) -> Path:
    flags = [*_C, *_instruction_set(), *options]
    name = f"kernels/{digest(_fingerprint('kernel'), code, *flags)}.so"
    return cached(
        name,
        lambda out: tools.output_of(
            [*flags, "-I", NATIVE / "kernel", "-x", "c", "-", "-o", out, "-lm"], stdin=code
        ),
    )


@cache
def runtime_library(toolkit: Toolkit) -> Path:
    headers = [header for header in _API_HEADERS if (toolkit.include / header).exists()]
    if not {"cublas_v2.h", "cusparse.h"}.issubset(headers):  # cuSOLVER's headers include these
        headers = [header for header in headers if not header.startswith("cusolver")]
    sources = _fingerprint(
        "kernel", "core", "executor", "checks", "warps", "api", "driver", "libraries", "../../native"
    )
    version = (toolkit.include / "cuda_runtime_api.h").read_bytes()
    key = digest(sources, version, Path(__file__).read_bytes(), *headers)
    return cached(f"runtime/{key}/libcuda.so.1", lambda out: _link(toolkit, headers, out))


def _link(toolkit: Toolkit, headers: list[str], out: Path) -> None:
    folder = out.parent
    (folder / "openblas").symlink_to(scipy_openblas32.get_include_dir())
    codec.write_header(folder)
    api_flags = ["-O1", "-isystem", str(toolkit.include), "-isystem", str(folder)]
    with ThreadPoolExecutor() as pool:
        slowest = [
            *(pool.submit(_fast_object, folder, each) for each in _FAST_UNITS),
            pool.submit(codec.compiled),
        ]
        declarations = _declarations(headers, api_flags)
        units = {
            "libraries": _libraries(headers, declarations),
            "api": _including("api") + _runtime_errors(toolkit, folder),
            "driver": _including("driver") + _driver_errors(toolkit) + _versioned_symbols(toolkit),
        }
        objects = [
            *pool.map(lambda name: _compile(units[name], api_flags, folder / f"{name}.o"), units),
            *(each.result() for each in slowest),
        ]
    defined = re.findall(r" T ((?:__)?cu\w+)", tools.output_of(["nm", "--defined-only", *objects]))
    needed = {name for name in _DECLARATION.findall(declarations) if not _HOST_ONLY.match(name)}
    # A program that finds its calls with dlsym() may ask for an old form of one, and never use it.
    needed |= {symbol for _, _, symbol in _driver_forms(toolkit)}
    (folder / "entries.s").write_text(_entries(defined, sorted(needed - set(defined))))
    link_flags = ["-shared", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-Wl,-z,now", "-ldl", "-pthread"]
    tools.output_of(["g++", *objects, folder / "entries.s", "-o", out, *link_flags])


def _declarations(headers: list[str], flags: list[str]) -> str:
    # cuBLAS's legacy header cannot be included beside its other one.
    groups = ([each for each in headers if each != "cublas.h"], {"cublas.h"}.intersection(headers))
    command = [*_CXX, *flags, "-E", "-P", "-x", "c++", "-"]
    return "".join(
        tools.output_of(command, stdin="".join(f"#include <{header}>\n" for header in group))
        for group in groups
        if group
    )


def _libraries(headers: list[str], declarations: str) -> str:
    """They are one unit, since most of the time goes into the headers that they share."""
    present = [name for name, header in _LIBRARIES.items() if header in headers]
    if not present:
        return ""
    absent = tuple(_LIBRARIES.keys() - present)
    cases = "".join(f'{{"{name}", {name}}},' for name in dict.fromkeys(_ENUMERATOR.findall(declarations)))
    return (
        "#define DISABLE_CUSPARSE_DEPRECATED\n#define DISABLE_CUSOLVER_DEPRECATED\n"
        + _including("libraries", but=absent)
        + "std::string kb::enumerator(const char* prefix, int value) {\n"
        f"static const struct {{ const char* name; int value; }} all[] = {{{cases}}};\n"
        "for (auto each : all) if (each.value == value && strstr(each.name, prefix)) return each.name;\n"
        "return std::to_string(value); }\n"
    )


def _fast_object(headers: Path, folders: Sequence[str]) -> Path:
    name = f"runtime/{folders[0]}-{_fingerprint('kernel', '../../native', *_FAST_UNITS[0], *folders)}.o"
    flags = ["-O2", *_instruction_set(), "-I", str(headers)]
    return cached(name, lambda out: _compile(_including(*folders), flags, out))


def _including(*folders: str, but: tuple[str, ...] = ()) -> str:
    return "".join(
        f'#include "{folder}/{path.name}"\n'
        for folder in folders
        for path in sorted((NATIVE / folder).glob("*.cc"))
        if not path.name.startswith(but)
    )


def _compile(source: str, flags: Sequence[str], out: Path) -> Path:
    tools.output_of([*_CXX, *flags, "-I", NATIVE, "-c", "-x", "c++", "-", "-o", out], stdin=source)
    return out


def _runtime_errors(toolkit: Toolkit, folder: Path) -> str:
    """NVIDIA's own names and texts, copied from the user's runtime. Asking it later would wake the driver."""
    program, libraries = folder / "error_texts", toolkit.include.with_name("lib")
    tools.output_of([toolkit.nvcc, NATIVE / "api" / "error_texts.cpp", f"-L{libraries}", "-o", program])
    return tools.output_of([program])


def _driver_errors(toolkit: Toolkit) -> str:
    names = re.findall(
        r"^\s*(CUDA_(?:SUCCESS|ERROR_\w+))\s*=\s*(\d+)",
        (toolkit.include / "cuda.h").read_text(errors="replace"),
        re.M,
    )
    cases = "".join(f'if (error == {code}) return *text = "{name}", CUDA_SUCCESS;\n' for name, code in names)
    return (
        "KB_EXPORT CUresult cuGetErrorName(CUresult error, const char** text) {\n"
        f"{cases}return CUDA_ERROR_INVALID_VALUE; }}\n"
    )


def _driver_forms(toolkit: Toolkit) -> list[tuple[str, int, str]]:
    """Each with its first CUDA version and its symbol. A call's second form is named _v2, and so on."""
    text = "".join(path.read_text(errors="replace") for path in toolkit.include.glob("cuda*Typedefs.h"))
    forms = sorted(
        {(name, int(version)) for name, version in re.findall(r"\bPFN_(cu[A-Z]\w+)_v(\d{4,5})\)", text)}
    )
    return [
        (name, version, name + f"_v{count}" * (count > 1))
        for name, versions in groupby(forms, key=lambda form: form[0])
        for count, (_, version) in enumerate(versions, 1)
    ]


def _versioned_symbols(toolkit: Toolkit) -> str:
    cases = [
        f'if (version >= {version} && !strcmp(call, "{name}")) return "{symbol}";\n'
        for name, version, symbol in _driver_forms(toolkit)
    ]
    return (
        "namespace { const char* versioned_symbol(const char* call, int version) {\n"
        + "".join(cases[::-1])
        + "return nullptr; } }"
    )


def _entries(defined: list[str], refused: list[str]) -> str:
    """Assembly for the per-thread-stream twins, the calls that are refused by name, and a table of all."""

    def entry(name: str) -> str:
        return f".globl {name}\n.type {name}, @function\n{name}:\n"

    def twins(name: str) -> str:
        return entry(f"{name}_ptsz") + entry(f"{name}_ptds") if re.match(r"(__)?cu(da)?[A-Z]", name) else ""

    lines = ['.section .note.GNU-stack,"",@progbits\n.text\n']
    for name in filter(twins, defined):
        lines.append(
            f"{twins(name)}movq kb_per_thread_default@gottpoff(%rip), %r11\n"
            "movb $1, %fs:(%r11)\n"
            f"jmp {name}@PLT\n"
        )
    for name in refused:
        lines.append(
            f'{entry(name)}{twins(name)}lea 1f(%rip), %rdi\njmp kbisect_refuse_call@PLT\n1: .asciz "{name}"\n'
        )
    names = sorted(re.findall(r"\.globl ((?:__)?cuda\w+)", "".join(lines)) + defined)
    lines.append(
        '.section .data.rel.ro,"aw"\n'
        ".globl kb_entries, kb_entries_end\n"
        ".hidden kb_entries, kb_entries_end\n"
        "kb_entries:\n"
    )
    lines += [f'.quad 1f, {name}\n.pushsection .rodata\n1: .asciz "{name}"\n.popsection\n' for name in names]
    return "".join(lines) + "kb_entries_end:\n"
