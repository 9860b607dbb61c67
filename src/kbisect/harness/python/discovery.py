"""Recognises a Python test, and says how to start it."""

import ast
import os
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kbisect.code import source
from kbisect.harness.python.environment import default_python
from kbisect.model import Test
from kbisect.support import tools
from kbisect.support.decoding import read_text
from kbisect.support.errors import CannotJudge

_PYTEST = (
    "-m",
    "pytest",
    "-q",
    "-p",
    "_kbisect.under_pytest",
    "-p",
    "no:randomly",
    "-o",
    f"cache_dir={os.devnull}",
    "-W",
    "ignore::pytest.PytestCacheWarning",
)
_USES_GPU = r"import.*\b(cupy|cuda|torch|triton)\b|from (cupy|numba|torch|triton)"
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_CASE = re.compile(r"^(async +)?def test|^class (Test|\w+\(.*TestCase)", re.M)


def python_test(name: str, arguments: tuple[str, ...], start: Path, python: str | None) -> Test | None:
    """A file or folder of pytest's, a node id, or a script."""
    file, _, case = name.partition("::")
    path = Path(os.path.normpath(start / file))
    if path.suffix == ".py" and not path.is_file():
        raise CannotJudge(f"there is no file {file}")
    if path.suffix != ".py" and not (path.is_dir() and any(_test_files(path))):
        return None
    interpreter = python or default_python(start)
    if path.suffix == ".py":
        text = _as_python_reads(path)
        if not case and (not _TEST_CASE.search(text) or _calls_its_own_tests(text)):
            return (
                None if _is_wrapper(path, text) else Test(path, arguments, start, interpreter=(interpreter,))
            )
    if tools.attempt(
        [interpreter, "-c", "import importlib.util as u; exit(not u.find_spec('pytest'))"]
    ).returncode:
        raise CannotJudge(f"{interpreter} has no pytest. Install it, or name your environment with --python.")
    return Test(path, arguments, start, interpreter=(interpreter, *_PYTEST), case=case)


def python_tests(start: Path, python: str | None) -> list[Test]:
    """Each of pytest's files, if any Python code here uses the GPU."""
    if not any(re.search(_USES_GPU, read_text(file)) for file in source.files_under([start], (".py",))):
        return []
    tests = (python_test(str(file), (), start, python) for file in _test_files(start))
    return [test for test in tests if test]


def _as_python_reads(path: Path) -> str:
    try:
        with path.open("rb") as file:
            encoding, _ = tokenize.detect_encoding(file.readline)
        return path.read_text(encoding, errors="replace")  # pytest takes any bytes in a comment
    except SyntaxError as error:
        raise CannotJudge(f"Python cannot read {path.name} ({error.msg}). Save it as UTF-8.") from None


def _calls_its_own_tests(text: str) -> bool:
    """With arguments, which pytest would take for the names of fixtures."""
    with suppress(SyntaxError, ValueError):  # the test's Python may be newer than this one
        body = ast.parse(text).body
        tests = [each for each in body if isinstance(each, ast.FunctionDef) and each.name.startswith("test")]
        outside = (each for each in body if each not in tests and not isinstance(each, ast.ClassDef))
        calls = (node for each in outside for node in ast.walk(each) if isinstance(node, ast.Call))
        called = {ast.unparse(each.func) for each in calls}
        return any(
            each.name in called and len(each.args.args) > len(each.args.defaults) and not each.decorator_list
            for each in tests
        )
    return False


def _test_files(folder: Path) -> Iterator[Path]:
    return (file for file in source.files_under([folder], (".py",)) if _TEST_FILE.fullmatch(file.name))


def _is_wrapper(path: Path, text: str) -> bool:
    starts_programs = re.search(r"subprocess|os\.(system|exec)", text)
    return bool(
        os.access(path, os.X_OK) and starts_programs and not re.search(r"cupy|numba|torch|triton", text)
    )
