"""A damaged program is read or refused in one line."""

import io
import shutil
from contextlib import suppress
from pathlib import Path

from elftools.elf.elffile import ELFFile
from fuzzing import CHANCE, watchdog

from kbisect.code.binary import read_elf
from kbisect.support.errors import CannotJudge

PROGRAM = Path(shutil.which("true")).read_bytes()


def read(folder, data):
    (folder / "program").write_bytes(data)
    return read_elf(folder / "program")


def test_damaged_headers_give_only_the_declared_error(fuzz, tmp_path):
    @fuzz(100, CHANCE)
    def holds(chance):
        damaged = bytearray(PROGRAM)
        for _ in range(chance.randint(1, 8)):
            damaged[chance.randrange(-2000, chance.choice((64, 4000)))] = chance.choice((0, 1, 128, 255))
        with suppress(CannotJudge):
            read(tmp_path, damaged)


def test_huge_count_of_versions(tmp_path):
    elf, damaged = ELFFile(io.BytesIO(PROGRAM)), bytearray(PROGRAM)
    count_at = elf["e_shoff"] + elf.get_section_index(".gnu.version_r") * elf["e_shentsize"] + 44
    damaged[count_at : count_at + 4] = b"\xff" * 4
    with watchdog():
        assert read(tmp_path, damaged).needs == read(tmp_path, PROGRAM).needs
