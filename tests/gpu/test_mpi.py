"""Two ranks of a real Open MPI."""

import os

import pytest
from flaky import HOST, SWAP
from samples import HEADERS
from support import answer

pytestmark = pytest.mark.slow

MPIRUN = "mpirun --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo -n 2"
MAKEFILE = (
    "app_test: app_test.cu\n\tnvcc -arch=sm_80 -ccbin mpicxx $< -o $@\ntest: "
    f"app_test\n\t{MPIRUN} ./app_test\n"
)
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def write(project, reaction):
    """Rank 1 fails. Rank 0 waits for it, and would fail after it."""
    text = f"""{HEADERS}#include <mpi.h>
{SWAP.format(name="exchange")}{HOST}
int main() {{
  int rank, got = 41;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1) {{
    got = first_after([](int* data) {{ exchange<<<1, 32>>>(data); }});
    {reaction}
  }}
  MPI_Bcast(&got, 1, MPI_INT, 1, MPI_COMM_WORLD);
  assert(got > 40);
  return MPI_Finalize();
}}
"""
    project.write(
        {"app_test.cu": text, "Makefile": MAKEFILE.encode(), "run.sh": f"#!/bin/sh\n{MPIRUN} ./app_test\n"}
    )
    os.chmod(project.root / "run.sh", 0o755)
    return project.commit()


def check(project, report, reaction):
    assert answer(report) == ("fixed", "race", "exchange")
    assert (report["failure"]["rank"], report["failure"]["line"]) == (
        1,
        project.line_of("app_test.cu", reaction),
    )


@pytest.mark.parametrize(
    ("arguments", "reaction"),
    [
        (["--launcher", MPIRUN, "app_test"], "assert(got == 41);"),
        (["mpirun", "--", *MPIRUN.split()[1:], "./app_test"], "if (got != 41) MPI_Abort(MPI_COMM_WORLD, 3);"),
        ([], "assert(got == 41);"),
        (["--build", "make app_test", "run.sh"], "assert(got == 41);"),
    ],
    ids=["option", "command line", "make test", "script"],
)
def test_first_rank_to_fail_is_debugged(project, arguments, reaction):
    report = write(project, reaction).run(*arguments, env=AS_ROOT)
    check(project, report.get("tests", [report])[0], reaction)


def test_flaky_rank_on_the_gpu(project, stand_in):
    reaction = "assert(got == 41);"
    options = ["--no-screen", "--runs", "8", "--launcher", MPIRUN]
    report = write(project, reaction).run(*options, "app_test", device="gpu", env=stand_in | AS_ROOT)
    check(project, report, reaction)
