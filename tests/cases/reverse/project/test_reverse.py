import numpy as np
from reverse import BLOCK, reverse_chunks


def test_reverse_chunks():
    x = np.arange(4 * BLOCK, dtype=np.float32)
    assert reverse_chunks(x).tolist() == x.reshape(-1, BLOCK)[:, ::-1].ravel().tolist()
