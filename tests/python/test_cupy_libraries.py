import sys

import pytest
from support import TESTS, execute


@pytest.mark.slow
@pytest.mark.end_to_end
def test_cupys_products_transforms_and_solvers_agree_with_numpy():
    done = execute(sys.executable, TESTS / "python" / "programs" / "cupy_libraries.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "right\n", "")
