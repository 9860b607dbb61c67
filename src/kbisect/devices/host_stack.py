"""Reads a call chain as native/host_stack.h describes it."""

import json
import os
import re

from kbisect.code import symbols
from kbisect.devices.messages import HostStack
from kbisect.model import Stack


def frames_of(stack: HostStack, ours: re.Pattern[str]) -> tuple[list[symbols.Address], Stack]:
    """The native frames outside the libraries that are `ours`, and Python's."""
    addresses = [(os.fsdecode(frame.binary), frame.offset) for frame in stack.frames]
    outside = [(binary, offset) for binary, offset in addresses if not ours.search(binary)]
    return symbols.split_chain(outside, json.loads(stack.python) if stack.python else None)
