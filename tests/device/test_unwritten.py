"""A read of unwritten memory is a hazard only if its value is used."""

import os
import re
import subprocess
from contextlib import nullcontext

import pytest
from forms import tables_for_all
from support import TESTS, compile_program

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.model import Conditions, Kind
from kbisect.report.hazards import summary_of

SOURCE = TESTS / "device" / "programs" / "unwritten.cu"
TWINS = re.findall(r"^TWINS\((\w+)\)", SOURCE.read_text(), re.M)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_program(SOURCE, tmp_path_factory.mktemp("unwritten"))


@pytest.fixture(
    scope="module", params=[("ascending", False), ("random", False), ("ascending", True)], ids=str
)
def hazards(program, request):
    schedule, as_tables = request.param
    with (
        tables_for_all() if as_tables else nullcontext(),
        CpuDevice().attend(Conditions(schedule), find_toolkit()) as session,
    ):
        subprocess.run(program, env=os.environ | session.environment, check=True)
        return session.trace().hazards


def kinds_in(kernel, hazards):
    return {each.kind for each in hazards if each.kernel_name == kernel}


@pytest.mark.parametrize("name", TWINS)
def test_only_the_twin_that_uses_the_value_has_a_hazard(hazards, name):
    faults = [each for each in hazards if not each.harmless]
    assert kinds_in(f"faulty_{name}", faults) == {Kind.UNINITIALIZED}
    assert kinds_in(f"sound_{name}", faults) == set()


def test_hazard_is_at_the_read_whose_value_is_used_and_names_the_use(hazards):
    (words,) = (summary_of(each) for each in hazards if each.kernel_name == "faulty_in_one_thread")
    line = SOURCE.read_text().partition("KERNEL(faulty_in_one_thread)")[0].count("\n") + 1
    assert words.startswith(f"thread 20 at unwritten.cu:{line + 1} reads byte 80 of the 1024 bytes")
    assert words.endswith(f"the value is used at unwritten.cu:{line + 2}")


@pytest.mark.parametrize("name", ["copy_plain", "copy_converted", "copy_through_shared"])
def test_copy_of_unwritten_global_memory_is_only_a_note(hazards, name):
    found = [(each.kind, each.harmless) for each in hazards if each.kernel_name == name]
    assert found == [(Kind.COPIED_UNWRITTEN, True)]


def test_copy_of_padding_is_not_even_a_note(hazards):
    assert kinds_in("sound_padded_struct", hazards) == set()
