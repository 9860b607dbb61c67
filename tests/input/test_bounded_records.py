"""What is kept of too much output, and of too many launches."""

import os
import random
import socket
import subprocess

import msgspec
import pytest
from unruly_runs import unruly_in

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.devices.messages import Drain, NewHazards
from kbisect.engine.diagnose.dataflow import upstream
from kbisect.harness.log import KEPT_BYTES, collecting
from kbisect.harness.output import is_complaint, is_verdict, last_words
from kbisect.model import Conditions
from kbisect.report.hazards import title_of
from kbisect.support.ranges import AddressSet

FILLER = b"0 FAILED so far\n" + b"." * (KEPT_BYTES - 17) + b"\n"


def printed(data):
    with collecting() as log:
        log.path.write_bytes(data)
        return log.read()


def test_output_that_fits_is_kept_whole():
    assert printed(FILLER * 2).text == (FILLER * 2).decode()


def test_first_complaint_and_verdict_are_kept_with_their_places():
    data = (FILLER * 2).join(
        [b"start\n", b"wrong at 3\n", b"\xff\x1b[31mFAIL\x1b[0m 1\n", b"FAIL 2\n", b"end\n"]
    )
    output = printed(data)
    assert output.bytes_before(is_complaint) == data.index(b"wrong")
    assert output.bytes_before(is_verdict) == data.index(b"\xff")
    assert "FAIL 2" not in output.text
    assert output.text.startswith("start\n") and last_words(output.text) == "end"


def trace_of(program, schedule, *arguments):
    with CpuDevice().attend(Conditions(schedule), find_toolkit()) as session:
        subprocess.run([program, *arguments], env={**os.environ, **session.environment})
        return session.trace()


@pytest.mark.parametrize("schedule", ["ascending", "deferred"])
def test_dropped_launches_are_counted_and_still_carry_data(tmp_path, schedule):
    trace = trace_of(unruly_in(tmp_path), schedule, "launches", "70000")
    assert len(trace.launches) < 30_000
    assert sum(bool(each.kernel) for each in trace.launches) + trace.launches_dropped == 70_001
    [seed] = [each for each in trace.launches if each.name == "seed"]
    assert seed in upstream(trace.launches, trace.launches[-1:])
    assert [each.launches for each in trace.faults if each.cause == "race"] == [{seed.number}]


def test_hazard_that_was_told_is_not_told_again_after_draining(tmp_path, monkeypatch):
    with CpuDevice().attend(Conditions(), find_toolkit()) as session, socket.socket(socket.AF_UNIX) as line:
        session.describe = title_of
        process = subprocess.Popen([unruly_in(tmp_path)], env={**os.environ, **session.environment})
        process.wait()
        monkeypatch.chdir(session.environment["KBISECT_RUN"])
        line.connect("socket")
        for request in (Drain, NewHazards, Drain, NewHazards):
            line.sendall(msgspec.json.encode(request(process.pid)) + b"\n")
        line.shutdown(socket.SHUT_WR)
        replies = msgspec.json.Decoder(Drain.reply | NewHazards.reply).decode_lines(
            line.makefile("rb").read()
        )
        assert b"race in seed" in replies[1].text
        assert replies[3].text == b""
        assert any(each.cause == "race" for each in session.trace().faults)


def test_address_sets_agree_with_pythons():
    chance = random.Random(0)
    for _ in range(200):
        ours, model = AddressSet(), set()
        for _ in range(30):
            start, end = sorted(chance.choices(range(40), k=2))
            assert ours.overlaps(((start, end),)) == bool(model & set(range(start, end)))
            change, mirror = chance.choice([(ours.add, model.update), (ours.remove, model.difference_update)])
            change(((start, end),))
            mirror(range(start, end))
            assert [each for piece in ours.ranges for each in range(*piece)] == sorted(model)
