"""What the agent tells of a failed check. NumPy is enough for that, and quick."""

import pytest

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.gpu.device import GpuDevice
from kbisect.engine.interfaces import Context
from kbisect.harness.choice import harness_of
from kbisect.harness.python.discovery import python_test
from kbisect.harness.python.failures import with_python_frames
from kbisect.model import Conditions, Failure
from kbisect.support.errors import CannotRun

HEAD = """\
import sys, unittest
import numpy as np
import pytest

def check_rows(left, right):
    assert (left == right).all()

def work():
    rows = 2
    got, want = np.array([[1.0, 2.5], [3.0, 9.0]]), np.array([[1.0, 2.0], [3.0, 4.0]])
"""
WORST = {"got[worst]": 9.0, "want[worst]": 4.0, "worst": "(1, 1)", "got.shape": "(2, 2)"}


def failure_of(folder, line, ending):
    (folder / "test_it.py").write_text(f"{HEAD}    {line}\n\n{ending}\n")
    context = Context(GpuDevice(), find_toolkit(), 600, folder)
    test = python_test("test_it.py", (), folder, None)
    return harness_of(test).run(test, Conditions(checking=False), context).account.failure


@pytest.mark.parametrize("ending", ["def test_it(): work()", "work()"], ids=["pytest", "script"])
@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("np.testing.assert_allclose(got, want, rtol=1e-3)", {**WORST, "rtol": 1e-3}),
        ("assert np.allclose(got, want, atol=0.25)", {**WORST, "atol": 0.25, "rtol": 1e-5}),
        ("assert got == pytest.approx(want, abs=1)", {"got[worst]": 9.0, "desired[worst]": 4.0, "atol": 1}),
        ("assert abs(got - want).max() < 0.1", {"abs(got - want).max()": 5.0, "limit": 0.1}),
        ("unittest.TestCase().assertEqual(got[1, 1], want[1, 1])", {"got[1, 1]": 9.0, "want[1, 1]": 4.0}),
        ("check_rows(got, want)", {"left[worst]": 9.0, "right[worst]": 4.0}),
        ("if got.sum() != want.sum(): raise ValueError('no')", {"got.sum()": 15.5, "want.sum()": 10.0}),
        ("np.testing.assert_array_equal(got, want[:, :1].T.repeat(3))", {"got.shape": "(2, 2)"}),
    ],
)
def test_check_gives_its_place_and_values(tmp_path, line, values, ending):
    failure = failure_of(tmp_path, line, ending)
    assert (failure.kind, failure.frame.function, failure.line) == ("check", "work", 11)
    assert failure.values.items() >= values.items()
    assert failure.sizes["rows"] == 2


def test_call_is_not_made_again_for_its_value(tmp_path):
    failure = failure_of(tmp_path, "queue = [3, 4]; assert queue.pop() == 3", "work()")
    assert "queue.pop()" not in failure.values
    assert list(failure.unreadable) == ["queue.pop()"]


@pytest.mark.parametrize("call", ["test_it(2)", "if __name__ == '__main__': test_it(size=2)"])
def test_file_that_gives_its_tests_their_arguments_is_a_script(tmp_path, call):
    failure = failure_of(tmp_path, "assert rows == 3", f"def test_it(size): work()\n{call}")
    assert (failure.expression, failure.test_case) == ("rows == 3", None)


def test_missing_fixture_is_no_failure(tmp_path):
    with pytest.raises(CannotRun, match="it has no fixture size"):
        failure_of(tmp_path, "pass", "def test_it(size): work()")


def test_library_error_is_no_check(tmp_path):
    failure = failure_of(tmp_path, "got.reshape(3)", "def test_it(): work()")
    assert (failure.kind, failure.test_case, failure.line) == ("exception", "test_it", 11)
    assert [frame.function for frame in failure.stack] == ["work", "test_it"]


@pytest.mark.parametrize(
    ("lines", "ordinal"),
    [
        (["assert rows == 3", "assert rows == 3"], 0),
        (["rows = 3", "assert rows == 3", "rows = 2", "assert rows == 3"], 1),
        (
            [
                "rows = 3",
                "assert (rows==  # still",
                " 3)",
                "",
                "rows = 2",
                "# assert rows == 3",
                "assert rows == 3",
            ],
            1,
        ),
        (["def inner(): assert rows == 3", "assert rows != 3", "assert rows == 3"], 0),
        (
            [
                "if rows < 2: raise ValueError",
                "rows = 1",
                "if rows < 2:",
                "    print(rows)",
                "    raise ValueError",
            ],
            1,
        ),
    ],
)
def test_equal_checks_of_a_function_are_counted(tmp_path, lines, ordinal):
    failure = failure_of(tmp_path, "\n    ".join(lines), "work()")
    assert (failure.frame.function, failure.ordinal) == ("work", ordinal)


@pytest.mark.parametrize(("line", "ordinal"), [(3, 0), (6, 1)])
def test_equal_statements_that_crash_are_counted(tmp_path, line, ordinal):
    body = "    launch(a,1)  # first\n\n    if a:\n        launch(a, 1)\n"
    (file := tmp_path / "test_it.py").write_text(f"def other(): launch(a, 1)\ndef work():\n{body}")
    dump = f'Current thread 0x1 (most recent call first):\n  File "{file}", line {line} in work\n'
    failure = with_python_frames(Failure("signal", "SIGSEGV"), dump)
    assert (failure.expression, failure.ordinal) == ("launch(a, 1)", ordinal)
