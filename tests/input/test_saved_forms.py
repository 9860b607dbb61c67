"""A file as editors save it reads like a clean one, or is refused with the cause."""

import pytest

from kbisect.cli.config import read_settings
from kbisect.harness.python.discovery import python_test
from kbisect.support.errors import CannotJudge

TEST = "def test_a():\r\n    pass\r\n# caf\u00e9\r\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings(tmp_path, encoding):
    (tmp_path / "kbisect.toml").write_text('out = "caf\u00e9"\r\n', encoding)
    assert read_settings(tmp_path) == {"out": tmp_path / "caf\u00e9"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_pytests_file_is_not_taken_for_a_script(tmp_path, encoding):
    (tmp_path / "a.py").write_text(TEST, encoding)
    assert "pytest" in python_test("a.py", (), tmp_path, None).interpreter


def test_file_that_python_cannot_read(tmp_path):
    (tmp_path / "a.py").write_text(TEST, "utf-16")
    with pytest.raises(CannotJudge, match="Save it as UTF-8"):
        python_test("a.py", (), tmp_path, None)
