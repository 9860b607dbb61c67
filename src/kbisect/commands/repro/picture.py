"""Which threads touch which slots between which barriers, around a race."""

from dataclasses import dataclass

from kbisect.model import Hazard, Kind
from kbisect.model.snapshot import Snapshot

_ROWS, _COLUMNS, _PANELS = 16, 24, 3

Who = tuple[int, int]  # block and thread


@dataclass(frozen=True)
class Panel:
    title: str
    cells: dict[tuple[Who, int], str]  # read, write or both, by thread and slot
    marked: frozenset[tuple[Who, int]]  # the two accesses that were reported


@dataclass(frozen=True)
class Picture:
    space: str
    slot_size: int
    slots: range  # counted from the one that they race for
    threads: list[Who]
    panels: list[Panel]

    @property
    def spans_blocks(self) -> bool:
        return len({block for block, _ in self.threads}) > 1


def picture_of(hazard: Hazard, snapshot: Snapshot) -> Picture | None:
    if hazard.address is None or not hazard.space or hazard.kind == Kind.LEFT_UNWRITTEN:
        return None
    pair = [(access.block or 0, access.thread or 0) for access in hazard.accesses]
    touches = snapshot.touches
    touches = touches[touches["is_shared"] == (hazard.space == "shared")]
    rows = [
        (
            (block, thread),
            epoch,
            address - hazard.address,
            size,
            "both" if reads and writes else "read" if reads else "write",
        )
        for address, block, thread, epoch, size, _, reads, writes in touches.tolist()
        if abs(address - hazard.address) < 1024 and block in dict(pair)
    ]
    racing = [row for row in rows if row[0] in pair and row[2] <= 0 < row[2] + row[3]]
    if {row[0] for row in racing} != set(pair):
        return None
    # Each block counts its own barriers.
    epochs = {block: sorted({row[1] for row in rows if row[0][0] == block}) for block in dict(pair)}
    phases = [{epochs[who[0]].index(row[1]) for row in racing if row[0] == who} for who in pair]
    writing = {epochs[row[0][0]].index(row[1]) for row in racing if row[4] != "read"}
    decisive = max(set.intersection(*phases) & writing or phases[-1])
    size = min(row[3] for row in racing)
    first = max(min(row[2] // size for row in rows), -_COLUMNS // 3)
    slots = range(first, min(first + _COLUMNS, max(row[2] // size for row in rows) + 1))
    shown = range(max(decisive - 1, 0), min(max(decisive - 1, 0) + _PANELS, max(map(len, epochs.values()))))
    cells: dict[int, dict[tuple[Who, int], str]] = {phase: {} for phase in shown}
    for who, epoch, offset, length, action in rows:
        for slot in range(offset // size, -(-(offset + length) // size)):
            if (panel := cells.get(epochs[who[0]].index(epoch))) is not None and slot in slots:
                panel[who, slot] = action if panel.get((who, slot), action) == action else "both"
    present = {who for panel in cells.values() for who, _ in panel}
    threads = sorted(
        present, key=lambda who: min((who[0] != each[0], abs(who[1] - each[1])) for each in pair)
    )[:_ROWS]
    titles = {
        -1: "Before the last barrier",
        0: "Between barriers: the hazard",
        1: "After the next barrier",
        2: "After one more",
    }
    panels = [
        Panel(
            titles[phase - decisive], cells[phase], frozenset((who, 0) for who in pair if phase == decisive)
        )
        for phase in shown
    ]
    return Picture(hazard.space, size, slots, sorted(threads), panels)
