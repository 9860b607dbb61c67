"""kbisect as a stranger gets it: installed outside the checkout, by someone who is not root."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import TESTS, Project, answer, build_package, check_schema
from workflow import STEPS

from kbisect.code.toolkit import find_toolkit

pytestmark = pytest.mark.slow


class Stranger:
    """`nobody` if the tests run as root, and otherwise their own user in a new home."""

    def __init__(self, home):
        self.home = home
        nobody = pwd.getpwnam("nobody")
        self._identity = (
            {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
        )
        reaching_the_index = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("PIP_", "SSL_")) or name.lower().endswith("_proxy")
        }
        self.environment = reaching_the_index | {"HOME": str(home)}
        self._provide_tools()

    def _provide_tools(self):
        """This checkout's Python and nvcc may lie in a home that is closed to others."""
        (tools := self.home / "bin").mkdir()
        self.environment["PATH"] = f"{tools}:{os.defpath}"
        python = Path(sys.base_prefix, "bin/python3")
        if self._can_run(python):
            (tools / "python3").symlink_to(python)
        toolkit = find_toolkit()
        if not self._can_run(nvcc := toolkit.nvcc):
            nvcc = shutil.copytree(toolkit.include.parent, self.home / "cuda", symlinks=True) / "bin/nvcc"
        (tools / "nvcc").write_text(f'#!/bin/sh\nexec "{nvcc}" "$@"\n')
        (tools / "nvcc").chmod(0o755)

    def _can_run(self, program):
        return subprocess.run(["test", "-x", program], **self._identity).returncode == 0

    def shell(self, script, folder=".", status=0):
        if self._identity:
            subprocess.run(["chown", "-Rh", "{user}:{group}".format(**self._identity), self.home], check=True)
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.home / folder,
            env=self.environment,
            capture_output=True,
            text=True,
            **self._identity,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def stranger():
    with tempfile.TemporaryDirectory() as home:  # pytest's folders are closed to other users
        yield Stranger(Path(home))


def from_a_wheel(stranger):
    wheel = build_package("wheel", TESTS.parent, stranger.home)
    stranger.shell(f"python3 -m venv venv; venv/bin/pip install -q {wheel.name}")
    return stranger.home / "venv/bin"


def from_a_git_url(stranger):
    """By the step in docs/ci.md, from a repository of the files as they are now."""
    origin = Project(stranger.home / "origin")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=TESTS.parent, text=True).split("\0")
    origin.write({name: path.read_bytes() for name in names if (path := TESTS.parent / name).is_file()})
    stranger.environment |= {
        "KBISECT_URL": origin.root.as_uri(),
        "RUNNER_TEMP": str(stranger.home / "temp"),
        "GITHUB_PATH": str(added := stranger.home / "path"),
    }
    stranger.shell(STEPS["Install kbisect"]["run"])
    shutil.rmtree(origin.root)
    return Path(added.read_text().strip())


@pytest.mark.parametrize("install", [from_a_wheel, from_a_git_url])
def test_it_does_the_main_job_and_cleans_up(stranger, install):
    stranger.environment["PATH"] += f":{install(stranger)}"
    project = Project(stranger.home / "project").copy(TESTS.parent / "examples/sparse-matrix")
    assert stranger.shell("id -u").strip() != "0"

    output = stranger.shell(
        "make -s clean; kbisect run --device cpu --json cu-sparse-matrix-test", project.root, 1
    )
    check_schema(report := json.loads(output), "run")
    assert answer(report) == ("fixed", "race", "trace_dense")
    stranger.shell(f"git apply --check {report['fix']['path']}; kbisect repro --budget 0", project.root)

    store = stranger.home / ".cache/kbisect"
    assert list(store.glob("runtime/*/libcuda.so.1"))
    stranger.shell("kbisect clean", project.root)
    assert [path.name for path in store.rglob("*") if path.is_file()] == ["kbisect.lock"]
