"""The host's call chains, as native/host_stack.h describes them."""

import json
import os
import re
from functools import cache, partial
from itertools import starmap

from kbisect.code import source, symbols
from kbisect.code.extension_frames import may_be_extension, users_frames
from kbisect.devices.messages import HostStack
from kbisect.model import CallChain, Frame, Stack


class HostStacks:
    def __init__(self, ours: re.Pattern[str]) -> None:
        """Frames in the libraries that are `ours` are left out."""
        self._ours, self._symbolizer = ours, symbols.Symbolizer()
        self._native: dict[int, list[symbols.Address]] = {}
        self._python: dict[int, Stack] = {}
        self._unlearnt: set[symbols.Address] = set()
        # One function for each call chain, shared by the thousands of launches that it makes.
        self.chain = cache(lambda number, kernel: CallChain(partial(self.frames, number, kernel)))

    def add(self, number: int, stack: HostStack) -> None:
        addresses = ((os.fsdecode(frame.binary), frame.offset) for frame in stack.frames)
        native = [(binary, offset) for binary, offset in addresses if not self._ours.search(binary)]
        if stack.python:
            # Above Python's frames, only the user's own extension is worth showing.
            native = [each for each in native if may_be_extension(each[0])]
            self._python[number] = tuple(starmap(Frame, json.loads(stack.python)))
        self._native[number] = native
        self._unlearnt.update(native)

    @property
    def has_python_frames(self) -> bool:
        return any(self._python.values())

    def frames(self, number: int, kernel: str = "") -> Stack:
        """Without nvcc's stubs, and the host function that it makes under the kernel's own name."""
        self._symbolizer.learn(self._unlearnt)
        self._unlearnt.clear()
        stack = self._symbolizer.stack(self._native.get(number, []))
        native = tuple(frame for frame in stack if not source.is_generated(frame))
        if native and symbols.plain_name(native[0].function) == kernel:
            native = native[1:]
        return users_frames(native) + self._python[number] if number in self._python else native
