"""Sets of addresses."""

from bisect import bisect_left, bisect_right

from kbisect.model import Ranges


class AddressSet:
    def __init__(self) -> None:
        self._edges: list[int] = []  # starts and ends in turn, ascending

    @property
    def ranges(self) -> Ranges:
        return tuple(zip(self._edges[::2], self._edges[1::2], strict=True))

    def overlaps(self, ranges: Ranges) -> bool:
        return any(
            (first := bisect_right(self._edges, start)) % 2 or first < bisect_left(self._edges, end)
            for start, end in ranges
            if start < end
        )

    def add(self, ranges: Ranges) -> None:
        self._paint(ranges, is_inside=True)

    def remove(self, ranges: Ranges) -> None:
        self._paint(ranges, is_inside=False)

    def _paint(self, ranges: Ranges, is_inside: bool) -> None:
        for start, end in ranges:
            if start < end:
                first, last = bisect_left(self._edges, start), bisect_right(self._edges, end)
                self._edges[first:last] = [start] * (first % 2 != is_inside) + [end] * (last % 2 != is_inside)
