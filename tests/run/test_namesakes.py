"""Kernels that share a name: static ones in two files, and overloads."""

import pytest
from support import answer

KERNEL = """
{head} __global__ void flip({type}* data) {{
  __shared__ {type} box[64];
  box[threadIdx.x] = data[threadIdx.x];
  {middle}
  data[threadIdx.x] = box[63 - threadIdx.x];
}}
void {caller}({type}* data) {{ flip<<<1, 64>>>(data); }}
"""
TEST = """
#include <cassert>
void racy(int*);
void sound({type}*);
int main() {{
  int host[64], *data;
  for (int i = 0; i < 64; i++) host[i] = i;
  cudaMalloc(&data, sizeof host);
  cudaMemset(data, 0, sizeof host);
  sound(({type}*)data);
  cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);
  racy(data);
  cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);
  assert(host[0] == 63);
}}
"""

pytestmark = pytest.mark.end_to_end


def test_static_kernel_is_told_from_its_namesake_in_another_file(project):
    """The assert gives the racy one more symbols than the other."""
    racy = KERNEL.format(head="#include <cassert>\nstatic", type="int", middle="assert(data);", caller="racy")
    sound = KERNEL.format(head="static", type="int", middle="__syncthreads();", caller="sound")
    project.with_make({"one.cu": racy, "two.cu": sound, "app_test.cu": TEST.format(type="int")})
    report = project.run("app_test")
    assert (answer(report), report["kernels"][0]["file"]) == (("fixed", "race", "flip"), "one.cu")
    assert project.added_lines(report) == ["__syncthreads();"]


def test_overload_with_a_harmless_race_is_not_blamed(project):
    harmless = KERNEL.format(head="", type="float", middle="", caller="sound")
    racy = KERNEL.format(head="", type="int", middle="", caller="racy")
    project.with_make({"lib.cu": harmless + racy, "app_test.cu": TEST.format(type="float")})
    report = project.run("app_test")
    assert (report["verdict"], project.added_lines(report)) == ("fixed", ["__syncthreads();"])
    assert [each["line"] for each in report["kernels"]] == [project.line_of("lib.cu", "flip(int")]
