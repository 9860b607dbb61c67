"""The libraries that a link lacks, read from the linker's complaints."""

import re
from collections.abc import Iterator
from pathlib import Path

from kbisect.code.toolkit import Toolkit
from kbisect.support import tools

_UNDEFINED = re.compile(r"undefined reference to [`']([^'\n]+)'")
# Each has functions that start with its name.
_OF_THE_TOOLKIT = (
    "cublasLt",
    "cublas",
    "curand",
    "cusparse",
    "cusolver",
    "cufft",
    "nvrtc",
    "nvJitLink",
    "cudnn",
    "nccl",
)
_OTHERS = {
    r"testing::": ("-lgtest_main", "-lgmock", "-lgtest"),
    r"google::": ("-lglog",),
    r"(omp|GOMP)_": ("-lgomp",),
}
_OF_THE_DRIVER = re.compile(r"cu[A-Z]\w+")


def libraries_for(log: str, toolkit: Toolkit, folder: Path) -> list[str]:
    """As flags of nvcc. `folder` is for a stub, if one is needed."""
    missing = set(_UNDEFINED.findall(log))
    starts = {next(filter(name.startswith, _OF_THE_TOOLKIT), None) for name in missing}
    flags = [flag for start in _OF_THE_TOOLKIT if start in starts for flag in _toolkits(start, toolkit)]
    for pattern, libraries in _OTHERS.items():
        if any(re.match(pattern, name) for name in missing):
            flags += filter(_is_installed, libraries)
    if calls := sorted(filter(_OF_THE_DRIVER.fullmatch, missing)):
        flags += _driver(calls, toolkit, folder)
    return flags


def lacks_definitions(log: str) -> bool:
    return bool(_UNDEFINED.search(log)) or "Undefined reference" in log


def _folders(toolkit: Toolkit) -> Iterator[Path]:
    return filter(Path.is_dir, (toolkit.include.with_name(each) for each in ("lib", "lib64")))


def _toolkits(name: str, toolkit: Toolkit) -> list[str]:
    """A toolkit from pip has no library without a version in its name, and the loader does not know it."""
    found = next(
        (each for folder in _folders(toolkit) for each in sorted(folder.glob(f"lib{name}.so*"))), None
    )
    if not found:
        return [f"-l{name}"]
    paths = (f"-L{found.parent}", f"-Xlinker=-rpath={found.parent}")
    return [*paths, f"-l{name}" if found.suffix == ".so" else f"-l:{found.name}"]


def _is_installed(flag: str) -> bool:
    """gcc answers with a whole path if it finds the file."""
    names = (f"lib{flag[2:]}{suffix}" for suffix in (".so", ".a"))
    return any("/" in tools.attempt(["gcc", f"-print-file-name={name}"]).stdout for name in names)


def _driver(calls: list[str], toolkit: Toolkit, folder: Path) -> list[str]:
    """Without a driver, a link needs a stub. A toolkit from pip has none, and empty functions will do."""
    stubs = next((each / "stubs" for each in _folders(toolkit) if (each / "stubs/libcuda.so").exists()), None)
    if not stubs and not _is_installed("-lcuda"):
        (stubs := folder / "stubs").mkdir(exist_ok=True)
        header = (toolkit.include / "cuda.h").read_text(errors="replace")
        names = {*calls, *_OF_THE_DRIVER.findall(header)}  # a patch or a commit may call more
        text = "".join(f"void {name}(void) {{}}\n" for name in sorted(names))
        flags = ("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-")
        tools.output_of(["gcc", *flags, "-o", stubs / "libcuda.so"], stdin=text)
    return [*([f"-L{stubs}"] if stubs else ()), "-lcuda"]
