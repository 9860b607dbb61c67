"""Shortens a long function, over which gcc would take many seconds.

Most of its statements differ only in their registers and numbers. Each such shape becomes one case of a
switch, and each run of statements becomes rows of a table: a case, and what differs.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

_WORD = re.compile(r"(?<![\w.\[])(?<![ep][-+])(\w+)(?![\w.\]])", re.A)
_NUMBER = re.compile(r"(?P<u64>0x[0-9a-f]+)ull|(?P<s64>\d+)ll|(?P<int>\d{1,9})")
_NAME = re.compile(r"\w+", re.A)

Span = tuple[int, int]  # the first and the last statement
Shape = tuple[str, ...]  # by turns fixed text, and text with a {} for a value


class Tables:
    def __init__(
        self, name: str, statements: Sequence[str], bits: Mapping[str, int], live: Mapping[str, Span]
    ):
        """`bits` has the width of each variable, and `live` the statements that must not disturb it."""
        self._name, self._bits = name, bits
        self._slots, self._counts = _slots(statements, bits, live)
        self._rows: dict[Shape, list[list[int]]] = defaultdict(list)
        self._runs: list[list[tuple[Shape, int]]] = []
        self.declaration = f"struct {name}_slots r[1] = {{}};"

    def shortened(self, statements: Sequence[str], own: Iterable[str]) -> list[str]:
        """A statement stays where it is if it has one of the function's `own` words."""
        words = {"goto", "return", "case", *own}
        lines: list[str] = []
        for stays, run in groupby(statements, lambda each: not words.isdisjoint(_NAME.findall(each))):
            if stays:
                lines += map(self.in_slots, run)
            else:
                lines.append(f"{self._name}_run(t, r, {self._name}_rows{len(self._runs)});")
                self._runs.append(list(map(self._row, run)))
        return lines

    def in_slots(self, code: str) -> str:
        def slot(found: re.Match[str]) -> str:
            name = found[0]
            return f"r->b{self._bits[name]}[{self._slots[name]}]" if name in self._slots else name

        return _NAME.sub(slot, code)

    def _row(self, statement: str) -> tuple[Shape, int]:
        shape, values = [""], []
        for index, part in enumerate(_WORD.split(statement)):
            if index % 2 and part in self._slots:
                shape += [f"r->b{self._bits[part]}[{{}}]", ""]
                values.append(self._slots[part])
            elif index % 2 and (number := _NUMBER.fullmatch(part)) and (kind := number.lastgroup):
                shape += [f"(({kind}){{}})", ""]
                values.append(int(number[kind], 0))
            else:
                shape[-1] += part
        (rows := self._rows[tuple(shape)]).append(values)
        return tuple(shape), len(rows) - 1

    def definitions(self) -> str:
        """Of all that the shortened statements need."""
        cases, cells = [], {}
        for number, (shape, rows) in enumerate(self._rows.items(), 1):
            code, columns = _case(shape, rows)
            cases.append(f"case {number}: {{ {self.in_slots(code)} }} row += {len(columns) + 1}; break;")
            cells[shape] = [
                ",".join(map(str, row)) for row in zip([number] * len(rows), *columns, strict=True)
            ]
        name, arrays = self._name, (f"u{bits} b{bits}[{count}];" for bits, count in self._counts.items())
        return "\n".join(
            [
                f"struct {name}_slots {{ {' '.join(arrays)} }};",
                *(
                    f"static const u32 {name}_rows{number}[] = {{{','.join(cells[a][b] for a, b in run)},0}};"
                    for number, run in enumerate(self._runs)
                ),
                f"static __attribute__((noipa)) void {name}_run(",
                f"kb_thread* t, struct {name}_slots* restrict r, const u32* restrict row) {{",
                "for (;;) switch (*row) {",
                *cases,
                "default: return; } }",
            ]
        )


def _case(shape: Shape, rows: Sequence[Sequence[int]]) -> tuple[str, list[tuple[int, ...]]]:
    """Its code, and the columns that it reads. A value that is the same in all rows needs none."""
    columns: dict[tuple[int, ...], int] = {}

    def half(values: tuple[int, ...]) -> str:
        if len(set(values)) == 1:
            return f"{values[0]}u"
        return f"row[{columns.setdefault(values, len(columns) + 1)}]"

    parts = list(shape)
    for index, values in enumerate(zip(*rows, strict=True)):
        value = half(tuple(each & 0xFFFFFFFF for each in values))
        if any(high := tuple(each >> 32 for each in values)):
            value = f"((u64){half(high)} << 32 | {value})"
        parts[2 * index + 1] = parts[2 * index + 1].format(value)
    return "".join(parts), list(columns)


def _slots(
    statements: Sequence[str], bits: Mapping[str, int], live: Mapping[str, Span]
) -> tuple[dict[str, int], dict[int, int]]:
    """Variables share slots, since a thread's stack is small. Also gives their counts by width."""
    spans = {name: live[name] for name in bits if name in live}
    for index, statement in enumerate(statements):
        for name in bits.keys() & _NAME.findall(statement):
            first, last = spans.get(name, (index, index))
            spans[name] = min(first, index), max(last, index)
    slots: dict[str, int] = {}
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by width: until when, and which slot
    for name in sorted(spans, key=lambda name: (spans[name], name)):
        (first, last), heap = spans[name], taken[bits[name]]
        slots[name] = heapq.heappop(heap)[1] if heap and heap[0][0] < first else len(heap)
        heapq.heappush(heap, (last, slots[name]))
    return slots, {width: len(heap) for width, heap in sorted(taken.items())}
