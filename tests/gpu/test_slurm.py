"""Against a real Slurm, with the CPU device standing in for the node's card."""

import os
import signal
import subprocess

import pytest
from flaky import FLAKY, SWAP, check, program
from one_node_slurm import one_node_slurm
from support import KBISECT, answer, wait_until

from kbisect.devices.sbatch import sbatch_options

IN_A_JOB = '  if (!getenv("SLURM_JOB_ID")) return 0;\n'
GREEDY = "  std::vector<char> hoard(1500 << 20, 1);\n  sleep(100);\n"


@pytest.fixture(scope="module")
def cluster():
    with one_node_slurm() as running:
        yield running


def write(project, main):
    return project.with_make(
        {"app_test.cu": program("#include <unistd.h>\n" + SWAP.format(name="exchange"), main)}
    )


def run(project, env, *options):
    return project.run("--no-screen", "--runs", "8", *options, "app_test", device="gpu", env=env)


@pytest.mark.slow
def test_flaky_test_is_fixed_by_parallel_jobs(project, cluster, stand_in):
    report = run(
        write(project, IN_A_JOB + check("exchange")), stand_in | cluster.environment, "--slurm", "-p main"
    )
    assert answer(report) == ("fixed", "race", "exchange")
    assert report["failure"]["line"] == project.line_of("app_test.cu", "assert(got")
    assert report["kernels"][0]["launch"]["stack"][-1]["function"] == "main"
    assert cluster.states() == []


@pytest.mark.slow
@pytest.mark.parametrize("stand_in", ["ascending"], indirect=True)
def test_task_of_srun_that_fails_is_debugged(project, cluster, stand_in):
    write(project, '  if (atoi(getenv("SLURM_PROCID")) != 1) return 0;\n' + check("exchange"))
    report = run(project, stand_in | cluster.environment, "--slurm", "-n 2", "--launcher", "srun")
    assert (report["verdict"], report["failure"]["rank"]) == ("fixed", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main", "limit", "cause", "words"),
    [(GREEDY, "--mem=600M", "oom", "memory limit"), ("  sleep(1000);", "--time=1", "hang", "TIME LIMIT")],
    ids=["memory", "time"],
)
def test_killed_job_is_told_in_slurms_words(project, cluster, stand_in, main, limit, cause, words):
    report = run(write(project, main), stand_in | cluster.environment, "--jobs=1", f"--slurm={limit}")
    assert (report["verdict"], report["cause"]) == ("diagnosed", cause)
    assert words in report["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("stand_in", ["ascending"], indirect=True)
def test_job_killed_in_a_retest_is_no_failed_patch(project, cluster, stand_in):
    write(project, check("exchange") + GREEDY)
    report = run(project, stand_in | cluster.environment, "--jobs=2", "--slurm=--mem=1000M")
    assert (report["cause"], report["trials"]) == ("oom", [])
    assert "not judged" in report["summary"]


@pytest.mark.slow
def test_interrupt_cancels_running_and_waiting_jobs(project, cluster, stand_in):
    write(project, "  sleep(1000);")
    command = [*KBISECT, "run", "--slurm=", "--jobs=6", "app_test"]
    with subprocess.Popen(
        command, cwd=project.root, env=os.environ | stand_in | cluster.environment
    ) as process:
        wait_until(lambda: sorted(cluster.states()) == ["PENDING"] * 2 + ["RUNNING"] * 4)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, cluster.states()) == (130, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"), [("-p nowhere", "invalid partition"), ("", "the Slurm job has no GPU")]
)
def test_job_that_cannot_do_the_work(project, cluster, options, words):
    env = cluster.environment | {"CUDA_VISIBLE_DEVICES": ""}
    done = project.with_make({"app_test.cu": FLAKY}).kbisect("run", f"--slurm={options}", "app_test", env=env)
    assert done.returncode == 125
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_options_are_read_as_sbatch_reads_them():
    assert sbatch_options("-p gpu -n2 --gres=gpu:1 --exclusive --comment 'two words'") == {
        "partition": "gpu",
        "ntasks": "2",
        "gres": "gpu:1",
        "exclusive": True,
        "comment": "two words",
    }


@pytest.mark.parametrize("text", ["gpu", "-p gpu extra", "-Z", "--output=log", "--comment 'a\nb'", "'open"])
def test_bad_options_are_wrong_usage(project, text):
    done = project.kbisect("run", f"--slurm={text}", "app_test")
    assert (done.returncode, "--slurm" in done.stderr) == (2, True)
