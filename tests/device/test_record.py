"""What is kept of a process's events once its older work has been dropped."""

import random
from types import SimpleNamespace

import msgspec
import pytest

from kbisect.code.symbols import kernel_of
from kbisect.devices import messages
from kbisect.devices.cpu.events import EventLog
from kbisect.devices.cpu.record import Record
from kbisect.engine.diagnose.dataflow import upstream

KERNELS = [SimpleNamespace(kernel=kernel_of(f"kernel{number}")) for number in range(100)]


def append(path, events):
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(events))


def work(number, chain, is_kernel=True):
    launch = messages.Launch(chain, (1, 1, 1), (1, 1, 1), 0) if is_kernel else None
    return messages.Work(number, "launch" if is_kernel else "copy", f"copy{chain}", 0, chain, 0, launch)


def log_of(record):
    log = EventLog(KERNELS, toolkit=None)
    log.add(record, record.untold)
    return log


def suspects(record):
    launches = list(log_of(record).launches.values())
    return {each.name for each in upstream(launches, launches[-1:])}


@pytest.mark.parametrize("delay", [0, 7])
def test_data_flow_never_loses_a_suspect(tmp_path, delay):
    """Some work repeats and some runs once. With a delay, work is dropped before it has run."""
    for seed in range(200):
        chance, works, footprints = random.Random(seed), [], []
        for number in range(1, 61):
            chain = chance.choice([0, 1, 2, 3, 4, 10 + number])
            reads, writes = (((cell, cell + 1),) for cell in chance.choices(range(0, 24, 2), k=2))
            works.append(work(number, chain, is_kernel=chain % 3 > 0))
            footprints.append(messages.Footprint(number, reads, writes))
        events = sorted(works + footprints, key=lambda each: getattr(each, "id", 0) or each.work + delay)
        (path := tmp_path / "events").write_bytes(b"")
        whole, short = Record(path), Record(path)
        for start in range(0, len(events), 30):
            short.shorten(recent=3)
            append(path, events[start : start + 30])
            short.read()
        whole.read()
        assert len(short.works) < len(whole.works)
        assert suspects(short) >= suspects(whole), seed


def test_first_and_latest_of_like_findings_stay_with_their_work(tmp_path):
    def finding(number, site):
        return messages.Finding(kind="trap", access=messages.Access(number, kernel=0, site=site))

    append(tmp_path / "events", [work(number, 0) for number in range(1, 101)])
    append(tmp_path / "events", [finding(number, site=int(number == 50)) for number in range(10, 91)])
    record = Record(tmp_path / "events")
    record.read()
    record.shorten(recent=0)
    log = log_of(record)
    assert [each.access.work for _, each in log.findings] == [10, 50, 90]
    assert (list(log.launches), log.launches_dropped) == ([1, 10, 50, 90, 100], 95)


def test_line_that_is_still_being_written_waits(tmp_path):
    line = msgspec.json.encode(work(1, 0)) + b"\n"
    record = Record(path := tmp_path / "events")
    for written, numbers in ((line[:20], []), (line, [1])):
        path.write_bytes(written)
        record.read()
        assert list(record.works) == numbers
