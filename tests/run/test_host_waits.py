"""A host that seems to wait by a flag or a callback is held to it by the deferred schedule."""

import pytest
from support import answer

PROGRAM = """
    #include <atomic>
    #include <cassert>
    std::atomic<bool> is_done;
    __global__ void fill(%(qualifier)s int* out) { *out = 7; }
    int main() {
      int* out;
      cudaMallocManaged(&out, sizeof(int));
      *out = 0;
      fill<<<1, 1>>>(out);
      %(wait)s
      assert(*out == 7);
    }
"""
CALLBACK = "cudaLaunchHostFunc(0, [](void*) { is_done = true; }, nullptr);"


def run(project, qualifier, wait):
    project.with_make({"app.cu": PROGRAM % {"qualifier": qualifier, "wait": wait}})
    return answer(project.run("app_test"))


@pytest.mark.parametrize(
    ("qualifier", "wait"),
    [("volatile", "while (!*(volatile int*)out) {}"), ("", CALLBACK + " while (!is_done) {}")],
    ids=["flag", "callback"],
)
def test_host_that_waits_passes(project, qualifier, wait):
    assert run(project, qualifier, wait) == ("passed", None, None)


def test_volatile_result_that_the_host_does_not_wait_for_is_no_flag(project):
    assert run(project, "volatile", "") == ("fixed", "stream", "fill")


def test_callback_that_the_host_does_not_wait_for_fails_the_test(project):
    assert run(project, "", CALLBACK)[0] == "undiagnosed"
