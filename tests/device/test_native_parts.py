"""Parts of the runtime that stand alone, each in a small program of its own."""

import signal
import subprocess

import pytest
from support import TESTS

from kbisect.devices import codec
from kbisect.devices.cpu.compiler import NATIVE
from kbisect.devices.cpu.record import Record


def build(name, folder, *flags):
    codec.write_header(folder)
    source = TESTS / "device" / "programs" / f"{name}.cc"
    subprocess.run(
        ["g++", "-std=c++17", *flags, "-I", NATIVE, "-I.", source, "-o", name], cwd=folder, check=True
    )
    return folder / name


def test_clocks_behave_as_plain_vectors(tmp_path):
    assert subprocess.run(build("clocks", tmp_path)).returncode == 0


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_remembered_call_chain_is_the_true_one(tmp_path, level):
    assert subprocess.run(build("call_chains", tmp_path, level)).returncode == 0


def test_events_survive_a_kill_and_follow_those_of_an_earlier_program(tmp_path):
    program, record = build("event_file", tmp_path), Record(path := tmp_path / "events")
    for first, count in ((0, 3), (3, 20_000), (20_003, 1)):
        assert subprocess.run([program, path, str(count), str(first)]).returncode == -signal.SIGKILL
        record.read()
        assert record.with_nans == set(range(first + count))
