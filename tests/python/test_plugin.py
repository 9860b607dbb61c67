import subprocess
import sys

import pytest
from python_samples import FILES, TEST


def run_pytest(project, *options):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options], cwd=project.root, capture_output=True, text=True
    )


def test_it_does_nothing_unless_asked(project):
    project.write({"test_it.py": "import os\n\ndef test_it():\n    assert 'KBISECT_RUN' in os.environ\n"})
    done = run_pytest(project)
    assert (done.returncode, "kbisect:" in done.stdout, (project.root / ".kbisect").exists()) == (
        1,
        False,
        False,
    )


def test_hazard_fails_the_test_that_launched_it_though_its_check_passes(project):
    lax = (
        TEST.replace("got, np.arange(64)[::-1]", "got[63], 0")
        + "\n\ndef test_later():\n    assert cp.ones(3).sum() == 3\n"
    )
    done = run_pytest(project.write({**FILES, "test_flips.py": lax}), "--kbisect-device=cpu")
    assert done.returncode == 1
    assert "1 failed, 2 passed" in done.stdout
    assert "FAILED test_flips.py::test_flip - kbisect: race in flip" in done.stdout


@pytest.mark.slow
def test_failed_tests_are_diagnosed(project):
    done = run_pytest(project.write(FILES), "--kbisect", "--kbisect-device=cpu")
    assert done.returncode == 1
    assert "FIXED  test_flips.py::test_flip fails" in done.stdout
