"""Places a Python exception at the line of the user's extension that threw it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kbisect.code.extension_frames import users_frames
from kbisect.code.symbols import Address, Symbolizer
from kbisect.harness.native.check import check_at
from kbisect.model import Failure

# One that only passes on an error of CUDA's checks nothing itself.
_CHECK = re.compile(r"(?!\w*(CUDA|LAUNCH|CUBLAS)_CHECK)[A-Z_0-9]*(CHECK|ASSERT)\w*\s*\(")


def with_native_frames(failure: Failure, thrown: Sequence[Address]) -> Failure:
    frames = tuple(each for each in users_frames(Symbolizer().stack(list(thrown))) if each.file)
    if not frames:
        return failure
    check = check_at(frames[0])
    return replace(
        failure,
        kind="check" if _CHECK.match(check.expression or "") else failure.kind,
        frame=frames[0],
        expression=check.expression,
        ordinal=check.ordinal,
        stack=frames + failure.stack,
    )
