"""Patches that change the work itself, from the test to the fix, and the faults that they must not hide."""

import pytest
from support import answer

HEAD = """
    #include <cassert>
    template <class T> T* filled(int count, T value) {
        T* array;
        cudaMallocManaged(&array, count * sizeof(T));
        for (int i = 0; i < count; i++) array[i] = value;
        return array;
    }
"""
LARGEST = """
    __global__ void work(const float* in, float* out, int n) {
        %s
        int t = threadIdx.x;
        int i = blockIdx.x * blockDim.x + t;
        %s
        __syncthreads();
        for (int k = blockDim.x / 2; k; k /= 2) {
            if (t < k) best[t] = fmaxf(best[t], best[t + k]);
            __syncthreads();
        }
        if (t == 0) out[blockIdx.x] = best[0];
    }
    int main() {
        int n = 100, threads = 64;
        float *in = filled(n, -1e9f), *out = filled(2, 0.f);
        work<<<%s>>>(in, out, n);
        cudaDeviceSynchronize();
        assert(out[0] == -1e9f && out[1] == -1e9f);
    }
"""
STATIC, LOAD = "__shared__ float best[64];", "best[t] = i < n ? in[i] : -INFINITY;"
MENDED = {
    "tail of a maximum": (LARGEST % (STATIC, "best[t] = in[i];", "2, threads"), "memory", [LOAD]),
    "unwritten tail": (
        LARGEST % (STATIC, "if (i < n) best[t] = in[i];", "2, threads"),
        "uninitialized",
        ["else best[t] = -INFINITY;"],
    ),
    "grid rounded down": (
        LARGEST % (STATIC, LOAD, "n / threads, threads"),
        "logic",
        ["work<<<(n + threads - 1) / threads, threads>>>(in, out, n);"],
    ),
    "unsigned index that wraps back into its array": (
        """
    __global__ void work(const char* table, char* out, unsigned row, unsigned width) {
        *out = table[row * width];
    }
    int main() {
        char *table, *out = filled<char>(1, 0);
        cudaMalloc(&table, 5ull << 30);
        cudaMemset(table, 1, 1), cudaMemset(table + (4ull << 30), 2, 1);
        work<<<1, 1>>>(table, out, 4 << 20, 1024);
        cudaDeviceSynchronize();
        assert(*out == 2);
    }
""",
        "memory",
        ["*out = table[(long long)row * width];"],
    ),
}


def run(project, source):
    return project.with_make({"test.cu": HEAD + source}).run("app_test")


@pytest.mark.parametrize("fault", MENDED)
def test_fault_gets_the_patch_that_its_author_would_write(project, fault):
    source, cause, wanted = MENDED[fault]
    report = run(project, source)
    assert (answer(report), project.added_lines(report)) == (("fixed", cause, "work"), wanted)
    if "wraps" in fault:
        assert "= 4294967296 with mul.lo.s32" in report["hazards"][0]["summary"]


def test_shared_memory_is_counted_in_bytes(project):
    report = run(project, LARGEST % ("extern __shared__ float best[];", LOAD, "2, threads, threads"))
    assert project.added_lines(report) == ["work<<<2, threads, threads * sizeof(float)>>>(in, out, n);"]


ADD = """
    __global__ void work(float* out, const float* bias, int n, int m) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        %s
    }
    int main() {
        float *out = filled(100, 1.f), *bias = filled(%d, 2.f);
        work<<<2, 64>>>(out, bias, 100, 10);
        cudaDeviceSynchronize();
        assert(out[0] == 3);
    }
"""


def test_latent_overrun_gets_its_guard_if_the_results_stay_the_same(project):
    report = run(project, ADD % ("out[i] += bias[i];", 100))
    assert (answer(report), project.added_lines(report)) == (
        ("latent", "memory", "work"),
        ["if (i >= n) return;"],
    )


def test_guard_that_drops_outputs_is_no_fix(project):
    report = run(project, ADD % ("if (i < n) out[i] += bias[i];", 10))
    assert (report["verdict"], report["fix"]) == ("latent", None)
    assert {each["detail"] for each in report["trials"]} == {
        "it leaves out writes that the kernel made within bounds"
    }


def test_allocation_that_is_too_small_gets_what_is_known_and_no_patch(project):
    report = run(project, ADD % ("if (i < n) out[i] += bias[i];", 25))
    assert (report["fix"], report["trials"]) == (None, [])
    assert "room for 25 accesses of 4 bytes, and the kernel was given n = 100, m = 10" in " ".join(
        report["notes"]
    )


def test_barriers_of_a_loop_that_threads_leave_early(project):
    report = run(
        project,
        """
    __global__ void work(int* data, int* done, int n) {
        __shared__ int box[64];
        for (int i = threadIdx.x; i < n; i += 64) {
            box[threadIdx.x] = data[i];
            __syncthreads();
            data[i] = box[threadIdx.x ^ 32] + 1;
            done[i] = 1;
            __syncthreads();
        }
        __syncthreads();
        if (threadIdx.x == 63) done[0] += data[96];
    }
    int main() {
        int *data = filled(100, 1), *done = filled(100, 0);
        work<<<1, 64>>>(data, done, 100);
        cudaDeviceSynchronize();
        assert(done[0] == 3);
    }
""",
    )
    assert "for (int i = threadIdx.x; __syncthreads_or(i < n); i += 64) {" in project.added_lines(report)
