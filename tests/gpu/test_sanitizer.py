from pathlib import Path

import pytest

from kbisect.code.symbols import kernel_of
from kbisect.devices.gpu.sanitizer import read_log
from kbisect.model import Launch
from kbisect.report.hazards import summary_of

LOGS = Path(__file__).with_name("sanitizer")
LAUNCH = Launch(1, "launch", "reduce", tuple, kernel_of("reduce"))


def read(text):
    return read_log(text, {"reduce": LAUNCH, "tail": LAUNCH}.get)


def places(hazard):
    return [(each.action, each.frames[0].file, each.frames[0].line) for each in hazard.accesses]


def test_warnings_are_races_too():
    inspection = read((LOGS / "racecheck.log").read_text())
    assert inspection.why_unchecked is None
    assert [(each.reach, places(each)) for each in inspection.hazards] == [
        ("block", [("write", "/my project/sum.cu", 40), ("read", "/my project/sum.cu", 46)]),
        ("warp", [("read", "/my project/sum.cuh", 7), ("write", "/my project/sum.cuh", 7)]),
        ("warp", [("read", "/my project/sum.cuh", 7), ("write", "/my project/sum.cuh", 8)]),
    ]


def test_older_format_with_and_without_lines():
    [race] = read((LOGS / "racecheck-older.log").read_text()).hazards
    assert places(race) == [("write", "/src/sum.cu", 20), ("read", None, None)]


def test_each_fault_is_told_once():
    hazards = read((LOGS / "faults.log").read_text()).hazards
    assert [(each.cause, each.frame.line) for each in hazards] == [
        ("memory", 12),
        ("barrier", 15),
        ("uninitialized", 9),
    ]
    assert summary_of(hazards[0]).endswith(
        "by thread (32,0,0) in block (1,0,0), Access to 0x7f0000000400 is out of bounds"
    )


@pytest.mark.parametrize(
    "text",
    [
        (LOGS / "no-gpu.log").read_text(),
        "========= COMPUTE-SANITIZER\n",
        "========= Internal Sanitizer Error: The Sanitizer encountered an error while launching reduce and "
        "didn't track the launch. Errors might go undetected.\n========= ERROR SUMMARY: 0 errors\n",
    ],
)
def test_silence_is_not_a_clean_result(text):
    assert read(text).why_unchecked
