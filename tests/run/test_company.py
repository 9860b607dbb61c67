"""A test runs beside others only while they cannot notice it."""

import subprocess
import time

import pytest
from samples import RACY
from support import answer, wait_until

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.engine.interfaces import Context
from kbisect.harness.native.harness import NativeHarness
from kbisect.model import Conditions, Plan, Test
from kbisect.support import errands, tools
from kbisect.support.errors import MustRunAlone

PROGRAM = """\
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <fstream>
int main(int count, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  sockaddr_in here = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  if (is("stream")) std::ofstream("new") << 1;
  if (is("fopen")) fopen("old", "r+");
  if (is("open")) open("new", O_WRONLY | O_CREAT, 0600);
  if (is("fortified")) open("old", count == 2 ? O_WRONLY | O_TRUNC : O_RDONLY);
  if (is("remove")) remove("old");
  if (is("mkdir")) mkdir("new", 0700);
  if (is("system")) system("env -i touch new");
  if (is("bind")) bind(socket(AF_INET, SOCK_STREAM, 0), (sockaddr*)&here, sizeof here);
  fputs("unheard", fopen("/dev/null", "w"));
  return std::ifstream("old").get() != 'x';
}
"""
# Two of it at once would fail, whatever the kernel does.
JEALOUS = """\
#include <assert.h>
#include <fcntl.h>
#include <unistd.h>
int first_of_reversed();
int main() {
  int is_alone = open("taken", O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0, first = first_of_reversed();
  usleep(200000);
  assert(is_alone && !unlink("taken"));
  assert(first == 63);
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    for name, flags in (("dynamic", []), ("static", ["-static"])):
        command = ["g++", "-w", "-O1", "-D_FORTIFY_SOURCE=2", *flags, "-x", "c++", "-", "-o", folder / name]
        subprocess.run(command, input=PROGRAM, text=True, check=True)
    return folder


@pytest.fixture
def context(tmp_path):
    (tmp_path / "old").write_text("x")
    return Context(CpuDevice(), find_toolkit(), 60, tmp_path, in_company=True)


@pytest.mark.parametrize(
    "deed", ["stream", "fopen", "open", "fortified", "remove", "mkdir", "system", "bind"]
)
def test_it_is_ended_before_it_does_what_others_could_notice(built, context, tmp_path, deed):
    with pytest.raises(MustRunAlone):
        NativeHarness().run(Test(built / "dynamic", (deed,), tmp_path), Conditions(), context)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"old": "x"}


def test_that_is_no_failure_under_gdb(built, context, tmp_path):
    with pytest.raises(MustRunAlone):
        NativeHarness().catch(Plan(Test(built / "dynamic", ("open",), tmp_path)), Conditions(), context)


def test_it_may_read_and_print(built, context, tmp_path):
    assert NativeHarness().run(Test(built / "dynamic", ("no",), tmp_path), Conditions(), context).status == 0


def test_a_program_that_cannot_be_guarded_is_not_started(built, context, tmp_path):
    with pytest.raises(MustRunAlone):
        NativeHarness().run(Test(built / "static", ("open",), tmp_path), Conditions(), context)
    assert not (tmp_path / "new").exists()


def test_an_errand_that_is_called_off_starts_nothing_more(tmp_path):
    def work():
        for name in ("first", "second"):
            tools.attempt(["sh", "-c", f"echo $$ > {name}; exec sleep 1000"], tmp_path)

    errand = errands.Errand(work)
    wait_until(lambda: (tmp_path / "first").exists())
    errands.call_off(errand)
    time.sleep(0.1)
    assert [each.name for each in tmp_path.iterdir()] == ["first"]


def test_a_test_that_cannot_run_beside_itself_is_fixed(project):
    report = project.with_make({"lib.cu": RACY, "app_test.cc": JEALOUS}).run("app_test")
    assert answer(report)[:2] == ("fixed", "race")
    assert (report["failure"]["expression"], len(report["trials"])) == ("assert(first == 63)", 1)
    assert not (project.root / "taken").exists()
