"""A fatbin gives back the PTX that went in, or one line that says why not."""

import struct
import subprocess
import tracemalloc
from contextlib import suppress

import lz4.block
import pytest
import zstandard
from fuzzing import CHANCE, watchdog
from hypothesis import strategies as st

from kbisect.code.ptx.fatbin import MAGIC, MAX_PTX_BYTES, DamagedFatbin, modules, ptx_texts

ZSTD, LZ4 = 0x8000, 0x2000
PACKERS = {0: bytes, ZSTD: zstandard.compress, LZ4: lambda data: lz4.block.compress(data, store_size=False)}
MODES = {"none": 0, "speed": LZ4, "size": ZSTD}


def entry(data, architecture=80, flags=0, plain_size=None):
    packed = PACKERS[flags](data)
    padded = packed + bytes(-len(packed) % 8)
    sizes = (len(packed), len(data) if plain_size is None else plain_size) if flags else (0, 0)
    return (
        struct.pack("<H2xIQI8xI8xQ8xQ", 1, 64, len(padded), sizes[0], architecture, flags, sizes[1]) + padded
    )


def fatbin(*entries, header_size=16):
    return MAGIC + struct.pack("<HHQ", 1, header_size, sum(map(len, entries))) + b"".join(entries)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """nvcc's own, by compression."""
    folder = tmp_path_factory.mktemp("fatbins")
    (folder / "k.cu").write_text("__global__ void k(int* out) { *out = 1; }")
    subprocess.run(["nvcc", "-arch=sm_80", "-ptx", "k.cu"], cwd=folder, check=True)
    for mode in MODES:
        command = ["nvcc", "-arch=sm_80", "-fatbin", f"-compress-mode={mode}", "k.ptx", "-o", mode]
        subprocess.run(command, cwd=folder, check=True)
    return {mode: (folder / mode).read_bytes() for mode in MODES}


@pytest.mark.parametrize("mode", MODES)
def test_each_of_nvccs_compressions(real, mode):
    assert ptx_texts(real[mode]) == ptx_texts(real["none"])
    assert ".entry _Z1kPi" in ptx_texts(real[mode])[0]
    assert [sorted(map(str, each)) for each in modules(real[mode])] == [["compute_80", "sm_80"]]


def test_round_trip(fuzz):
    text = st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1)
    offers = st.dictionaries(
        st.integers(50, 120), st.tuples(text, st.sampled_from(list(PACKERS))), min_size=1
    )

    @fuzz(100, st.lists(offers, min_size=1, max_size=3))
    def holds(files):
        image = b"".join(
            fatbin(*(entry(text.encode() + b"\0", number, flags) for number, (text, flags) in each.items()))
            for each in files
        )
        preferred = [*range(90, 0, -1), *range(91, 200)]
        assert ptx_texts(image) == [each[min(each, key=preferred.index)][0] for each in files]
        assert [{target.architecture for target in each} for each in modules(image)] == list(map(set, files))


def test_damage_gives_only_the_declared_error(fuzz, real):
    @fuzz(30, CHANCE)
    def holds(chance):
        for image in [*real.values(), *(fatbin(entry(b"text" * 9, 80, each)) for each in PACKERS)] * 10:
            damaged = bytearray(image)
            for _ in range(chance.randint(1, 4)):
                size = chance.choice((1, 2, 4, 8))
                at = chance.randrange(chance.choice((80, len(image)))) // size * size
                damaged[at : at + size] = chance.choice((bytes(size), b"\xff" * size, chance.randbytes(size)))
            cut = bytes(damaged[: chance.choice((None, None, chance.randrange(len(image))))])
            modules(cut)
            with suppress(DamagedFatbin):
                ptx_texts(cut)


def test_no_part_passes_for_the_whole(real):
    for image in real.values():
        for size in range(len(MAGIC), len(image)):
            assert modules(image[:size]) == []
            with pytest.raises(DamagedFatbin):
                ptx_texts(image[:size])


@pytest.mark.parametrize("image", [fatbin(header_size=0), fatbin(bytes(64))], ids=["header", "entry"])
def test_size_of_zero_is_no_endless_loop(image):
    with watchdog(), pytest.raises(DamagedFatbin):
        ptx_texts(image)


@pytest.mark.parametrize("flags", [ZSTD, LZ4])
@pytest.mark.parametrize(("claimed", "copies"), [(100, 1), (1 << 60, 1), (MAX_PTX_BYTES // 2, 3)])
def test_bomb_is_not_unpacked(flags, claimed, copies):
    image = fatbin(entry(bytes(32 << 20), 80, flags, claimed)) * copies
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFatbin):
            ptx_texts(image)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
