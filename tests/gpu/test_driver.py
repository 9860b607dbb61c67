"""A GPU that is absent or unusable, played by a mock of the driver."""

import json

import pytest
from flaky import SOUND


def run(project, mocks, settings, *options):
    project.with_make({"app_test.cu": SOUND})
    env = {"LD_LIBRARY_PATH": str(mocks), **{f"MOCK_{name}": str(value) for name, value in settings.items()}}
    return project.kbisect("run", "--json", *options, "app_test", env=env)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"VERSION": 11040}, "supports CUDA 11.4"),
        ({"INIT": 803}, "differ in version"),
        ({"INIT": 999}, "error 999"),
        ({"MODE": 3, "CONTEXT": 46}, "exclusive mode"),
        ({"MODE": 2, "CONTEXT": 46}, "PROHIBITED"),
        ({"HANG": 1}, "did not answer"),
        ({"CRASH": 1}, "crashes"),
    ],
)
def test_unusable_gpu_is_a_diagnosis_and_no_move_to_the_cpu(project, mocks, settings, words):
    done = run(project, mocks, settings)
    report = json.loads(done.stdout)
    assert (done.returncode, report["device"], report["cause"]) == (125, "gpu", "environment")
    assert words in report["summary"]
    assert not (project.root / "app_test").exists()


def test_card_that_the_build_has_no_code_for(project, mocks):
    done = run(project, mocks, {"ARCHITECTURE": 61})
    report = json.loads(done.stdout)
    assert (done.returncode, report["cause"]) == (1, "arch")
    assert "sm_80" in report["summary"]
    assert "code=sm_61" in report["advice"]


@pytest.mark.parametrize("error", [34, 100])
def test_absent_gpu_moves_to_the_cpu_aloud(project, mocks, error):
    done = run(project, mocks, {"INIT": error})
    assert (done.returncode, json.loads(done.stdout)["device"]) == (0, "cpu")
    assert "running on the CPU device" in done.stderr


def test_absent_gpu_is_refused_if_it_was_asked_for(project, mocks):
    done = run(project, mocks, {"INIT": 100}, "--device", "gpu")
    assert (done.returncode, done.stdout) == (125, "")
    assert "there is no GPU: the driver finds none" in done.stderr
