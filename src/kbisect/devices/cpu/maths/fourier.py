"""cuFFT's transforms. Neither direction is normalised."""

import numpy as np
from scipy import fft

from kbisect.devices.cpu.maths.operands import Results
from kbisect.devices.messages import FourierTransform


def transform(request: FourierTransform, payload: bytes) -> Results:
    sizes, axes = request.sizes, range(1, len(request.sizes) + 1)
    stored, size = f"f{request.element_size}", max(request.element_size, 4)  # halves are computed as floats
    reals = np.frombuffer(payload, stored).astype(f"f{size}", copy=False)
    if request.is_real and not request.is_inverse:
        result = fft.rfftn(reals.reshape(-1, *sizes), axes=axes)
    elif request.is_real:
        halves = reals.view(f"c{2 * size}").reshape(-1, *sizes[:-1], sizes[-1] // 2 + 1)
        result = fft.irfftn(halves, sizes, axes, norm="forward")
    else:
        signals = reals.view(f"c{2 * size}").reshape(-1, *sizes)
        result = (
            fft.ifftn(signals, axes=axes, norm="forward")
            if request.is_inverse
            else fft.fftn(signals, axes=axes)
        )
    return [result.ravel().view(f"f{size}").astype(stored, copy=False)]
