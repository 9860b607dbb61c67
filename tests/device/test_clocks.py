"""The runtime's vector clocks, which are trees with shared parts."""

import subprocess

from support import TESTS

from kbisect.devices.cpu.compiler import NATIVE


def test_clocks_behave_as_plain_vectors(tmp_path):
    source = TESTS / "device" / "programs" / "clocks.cc"
    subprocess.run(["g++", "-std=c++17", "-I", NATIVE, source, "-o", tmp_path / "clocks"], check=True)
    assert subprocess.run(tmp_path / "clocks").returncode == 0
