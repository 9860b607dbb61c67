"""Programs and machines that kbisect can do little with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import KBISECT, answer, wait_until
from unruly_runs import processes_of, refusal, unruly_in

RUN = ("run", "--device", "cpu")

# Starts its arguments as a container without SYS_PTRACE would.
WITHOUT_PTRACE = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char** words) {
  struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {4, steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 9;
  return execv(words[1], words + 1);
}
"""


@pytest.mark.parametrize("name", ["folder", "dangling", "loop"])
def test_name_of_no_test(project, name):
    project.shell("mkdir folder && ln -s nowhere dangling && ln -s loop loop")
    assert f"no test named {name}" in refusal(project.kbisect(*RUN, name))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"echo hello\n", "no #! line"),
        (b"#!/bin/sh\r\nexit 1\r\n", "CRLF"),
        (b"\x7fELF" + bytes(20), "not a program"),
    ],
)
def test_file_that_cannot_be_started(project, data, words):
    project.write({"check": data}).shell("chmod +x check")
    assert words in refusal(project.kbisect(*RUN, "check"))


def test_stripped_program_is_told_how_to_link(project):
    subprocess.run(["strip", unruly_in(project.root)], check=True)
    line = refusal(project.kbisect(*RUN, "unruly"))
    assert "stripped" in line and "-cudart shared" in line


def test_program_without_debug_information_still_has_its_kernel_named(project):
    subprocess.run(["strip", "--strip-debug", unruly_in(project.root)], check=True)
    report = project.run("unruly")
    assert answer(report) == ("diagnosed", "race", "seed")
    assert report["failure"]["line"] is None
    assert "got == 2" in report["failure"]["message"]


def test_no_gdb(project, tmp_path):
    unruly_in(project.root)
    (tools := tmp_path / "bin").mkdir()
    for folder in map(Path, filter(os.path.isdir, os.get_exec_path())):
        for tool in folder.iterdir():
            if "gdb" not in tool.name and not os.path.lexists(tools / tool.name):
                (tools / tool.name).symlink_to(tool)
    (tools / "nvcc").unlink()  # it must not be called through a link
    (tools / "nvcc").write_text(f'#!/bin/sh\nexec "{shutil.which("nvcc")}" "$@"\n')
    (tools / "nvcc").chmod(0o755)
    assert "apt install gdb" in refusal(project.kbisect(*RUN, "unruly", env={"PATH": str(tools)}))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'gdb: libpython3.so is missing' >&2; exit 127", "(status 127): gdb: libpython3.so is missing"),
        ("read command; printf '1^done,stack=[frame={level=\"0\"},'; kill -SEGV $$", "(Segmentation fault)"),
    ],
    ids=["cannot start", "dies in mid-record"],
)
def test_broken_gdb(project, script, words):
    unruly_in(project.root)
    project.write({"bin/gdb": f"#!/bin/sh\n{script}\n"}).shell("chmod +x bin/gdb")
    done = project.kbisect(*RUN, "unruly", env={"PATH": f"{project.root}/bin:{os.environ['PATH']}"})
    assert f"gdb ended unexpectedly {words}" in refusal(done)


def test_gdb_killed_while_the_test_runs(project):
    program = unruly_in(project.root)
    assert "gdb ended unexpectedly (Killed)" in refusal(project.kbisect(*RUN, "unruly", "--", "kills-gdb"))
    wait_until(lambda: not processes_of(program))


def test_build_command_with_an_open_quote(project):
    unruly_in(project.root)
    done = project.kbisect(*RUN, "--build", 'make "', "unruly")
    assert done.returncode in (2, 125) and "quot" in done.stderr and "Traceback" not in done.stderr


def test_ptrace_refused(project, tmp_path):
    unruly_in(project.root)
    jail = tmp_path / "without_ptrace"
    subprocess.run(["gcc", "-x", "c", "-", "-o", jail], input=WITHOUT_PTRACE, text=True, check=True)
    done = subprocess.run([jail, *KBISECT, *RUN, "unruly"], cwd=project.root, capture_output=True, text=True)
    assert "does not let gdb trace" in refusal(done)


@pytest.mark.parametrize(
    "data", [b"timeout = [", b"timeout = -1", b"device = 'tpu'", b"patches = ['nowhere']"]
)
def test_broken_settings_are_wrong_usage(project, data):
    unruly_in(project.write({"kbisect.toml": data}).root)
    done = project.kbisect("run", "unruly")
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
