"""What CuPy leaves to NVIDIA's libraries, against NumPy."""

import cupy
import numpy as np

random = np.random.default_rng(0)
reals = random.normal(size=(3, 10, 10))
complexes = reals + 1j * random.normal(size=reals.shape)


def check(compute, values, tolerance):
    found, expected = compute(cupy, cupy.asarray(values)).get(), compute(np, values)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, atol=tolerance)


for values, tolerance in [
    (reals.astype("f2"), 1e-2),
    (reals.astype("f4"), 1e-4),
    (reals, 1e-12),
    (complexes.astype("c8"), 1e-4),
    (complexes, 1e-12),
]:
    check(lambda xp, a: a @ a, values, tolerance)
    check(lambda xp, a: a[0].T @ a[1], values, tolerance)
check(lambda xp, a: xp.fft.fft(a), complexes, 1e-12)
check(lambda xp, a: xp.fft.ifftn(a, axes=(0, 1)), complexes, 1e-12)
check(lambda xp, a: xp.fft.irfftn(2 * xp.fft.rfftn(a)), reals, 1e-12)
check(lambda xp, a: xp.linalg.solve(a[0], a[1]), reals, 1e-10)
check(lambda xp, a: xp.linalg.solve(a, a[::-1]), reals, 1e-10)
print("right")
