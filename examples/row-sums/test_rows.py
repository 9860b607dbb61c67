import cupy as cp
import numpy as np
from rows import row_means


def test_row_means():
    x = np.random.default_rng(0).random((6, 300), dtype=np.float32)
    got = row_means(cp.asarray(x)).get()
    np.testing.assert_allclose(got, x.mean(axis=1), rtol=1e-5)
