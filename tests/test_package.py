import subprocess
import zipfile

import pytest
from support import TESTS, build_package

from kbisect.code.toolkit import find_toolkit
from kbisect.devices import codec
from kbisect.devices.cpu import compiler


@pytest.mark.parametrize("is_from_sdist", [False, True])
def test_wheel_holds_all_the_sources_and_the_rules(tmp_path, is_from_sdist):
    root = origin = TESTS.parent
    if is_from_sdist:
        subprocess.run(["tar", "xf", build_package("sdist", root, tmp_path)], cwd=tmp_path, check=True)
        [origin] = tmp_path.glob("kbisect-*/")
    names = zipfile.ZipFile(build_package("wheel", origin, tmp_path)).namelist()
    wanted = {
        f"kbisect/{path.relative_to(base)}"
        for base, pattern in ((root / "src/kbisect", "**/*"), (root, "patches/*"))
        for path in base.glob(pattern)
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {name for name in names if ".dist-info/" not in name} == wanted


def test_native_code_is_free_of_warnings(tmp_path):
    """A message that lacks a field makes one."""
    codec.write_header(tmp_path)
    sources = [
        path
        for folder in ("core", "executor", "checks", "api", "driver")
        for path in sorted((compiler.NATIVE / folder).glob("*.cc"))
    ]
    flags = [
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unused-function",  # one is generated
        "-fsyntax-only",
        "-I",
        compiler.NATIVE,
        f"-I{tmp_path}",
        "-isystem",
        find_toolkit().include,
    ]
    done = subprocess.run(
        ["g++", *flags, "-x", "c++", "-"],
        input="".join(f'#include "{path}"\n' for path in sources),
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
