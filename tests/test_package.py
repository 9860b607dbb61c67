import subprocess
import sys
import zipfile

from support import TESTS

from kbisect.device.cpu import compiler
from kbisect.project.toolkit import find_toolkit


def test_wheel_holds_the_rules_and_the_native_sources(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=TESTS.parent,
        check=True,
    )
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {f"kbisect/patches/{path.name}" for path in (TESTS.parent / "patches").glob("*.py")} <= names
    assert {
        "kbisect/project/wrapper.c",
        "kbisect/python/agent/sitecustomize.py",
        "kbisect/repro/templates/report.html.jinja",
        "kbisect/device/cpu/native/kernel/abi.h",
    } <= names


def test_native_code_is_free_of_warnings():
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
