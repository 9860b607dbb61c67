"""A patch is compiled before it is in the sources, and gives what it would give in place."""

from pathlib import Path

import pytest

from kbisect.support import preloads
from kbisect.workspace.builds.recipes import Recipe
from kbisect.workspace.builds.side_ptx import compile_ahead, compile_device_code

OLD = b"#pragma once\n__device__ inline void wait() {}\n"
NEW = OLD.replace(b"{}", b"{\n  __syncthreads();\n}")


@pytest.fixture
def header(tmp_path, monkeypatch):
    """The compiler knows it by another name."""
    monkeypatch.setenv("KBISECT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "k.cu").write_text('#include "link.h"\n__global__ void k() { wait(); }\n')
    (tmp_path / "link.h").symlink_to("real.h")
    (tmp_path / "real.h").write_bytes(OLD)
    return tmp_path / "real.h"


def compiled(header):
    return compile_device_code([Recipe(header.parent, ("nvcc", "-c", "k.cu"))])


def test_the_patch_is_then_found_in_the_cache(header, monkeypatch):
    before, _ = compiled(header)
    assert [compile_ahead(before, {header: NEW}, 60) for _ in range(2)] == [True, False]
    assert (header.read_bytes(), compiled(header)) == (OLD, (before, False))
    header.write_bytes(NEW)
    ahead, has_compiled = compiled(header)
    assert ("bar.sync" in ahead.units[0].text, has_compiled) == (True, False)
    monkeypatch.setenv("KBISECT_CACHE", str(Path(header.parent, "empty")))
    assert compiled(header) == (ahead, True)


def test_a_compiler_that_does_not_see_the_patch_leaves_nothing_in_its_name(header, monkeypatch):
    monkeypatch.setattr(preloads, "for_a_build", lambda _: {})
    compile_ahead(compiled(header)[0], {header: NEW}, 60)
    header.write_bytes(NEW)
    assert "bar.sync" in compiled(header)[0].units[0].text
