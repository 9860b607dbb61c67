"""Missing order in graphs, clusters and asynchronous instructions, from the failing test to the patch."""

import pytest

HEAD = """
    #include <cassert>
    #include <cooperative_groups.h>
    #include <cuda_pipeline.h>
    namespace cg = cooperative_groups;
    #define AT(shared) "r"(unsigned(__cvta_generic_to_shared(shared)))
"""
MAIN = """
    int main() {
        int *in, *out;
        cudaMallocManaged(&in, 512), cudaMallocManaged(&out, 512);
        for (int i = 0; i < 128; i++) in[i] = i;
        work<<<2, 64>>>(in, out);
        cudaDeviceSynchronize();
        for (int i = 0; i < 128; i++) assert(out[i] == (i ^ 32));
    }
"""
KERNELS = {
    "block barrier in a cluster": (
        """
    __global__ void __cluster_dims__(2, 1, 1) work(const int* in, int* out) {
        __shared__ int box[64];
        cg::cluster_group cluster = cg::this_cluster();
        box[threadIdx.x] = in[(blockIdx.x ^ 1) * 64 + threadIdx.x];
        cluster.sync();
        int* theirs = cluster.map_shared_rank(box, blockIdx.x ^ 1);
        int value = theirs[threadIdx.x ^ 32];
        __syncthreads();
        box[threadIdx.x] = value;
        out[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x];
        cluster.sync();
    }
""",
        ["-    __syncthreads();", "+    cluster.sync();"],
    ),
    "block that leaves early": (
        """
    __global__ void __cluster_dims__(2, 1, 1) work(const int* in, int* out) {
        __shared__ int box[64];
        box[threadIdx.x] = in[(blockIdx.x ^ 1) * 64 + threadIdx.x];
        cg::this_cluster().sync();
        int* theirs = cg::this_cluster().map_shared_rank(box, blockIdx.x ^ 1);
        out[blockIdx.x * 64 + threadIdx.x] = theirs[threadIdx.x ^ 32];
    }
""",
        ["+    cooperative_groups::this_cluster().sync();"],
    ),
    "wait for too few groups": (
        """
    __global__ void work(const int* in, int* out) {
        __shared__ int box[2][64];
        for (int i = 0; i < 2; i++) {
            __pipeline_memcpy_async(&box[i][threadIdx.x], in + (blockIdx.x ^ i) * 64 + threadIdx.x, 4);
            __pipeline_commit();
        }
        __pipeline_wait_prior(2);
        __syncthreads();
        out[blockIdx.x * 64 + threadIdx.x] = box[0][threadIdx.x ^ 32];
    }
""",
        ["-    __pipeline_wait_prior(2);", "+    __pipeline_wait_prior(1);"],
    ),
    "no wait": (
        """
    __global__ void work(const int* in, int* out) {
        __shared__ int box[64];
        __pipeline_memcpy_async(&box[threadIdx.x], in + blockIdx.x * 64 + threadIdx.x, 4);
        __pipeline_commit();
        __syncthreads();
        out[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x ^ 32];
    }
""",
        ["+    __pipeline_wait_prior(0);"],
    ),
    "no proxy fence": (
        """
    __global__ void work(const int* in, int* out) {
        __shared__ alignas(16) int box[64];
        box[threadIdx.x ^ 32] = in[blockIdx.x * 64 + threadIdx.x];
        __syncthreads();
        if (threadIdx.x == 0) {
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;"
                         "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                         :: "l"(out + blockIdx.x * 64), AT(box) : "memory");
        }
    }
""",
        ['+    asm volatile("fence.proxy.async;" ::: "memory");'],
    ),
}
GRAPH = """
    #include <cassert>
    __global__ void put(int* word) { *word = 4; }
    __global__ void twice(int* word) { word[1] = 2 * *word; }
    int main() {
        int* words;
        cudaMallocManaged(&words, 8);
        void* arguments[] = {&words};
        cudaKernelNodeParams first = {(void*)put, 1, 1, 0, arguments};
        cudaKernelNodeParams second = {(void*)twice, 1, 1, 0, arguments};
        cudaGraph_t graph;
        cudaGraphNode_t putting, doubling;
        cudaGraphCreate(&graph, 0);
        %s
        %s
        cudaGraphExec_t ready;
        cudaGraphInstantiate(&ready, graph, 0);
        cudaGraphLaunch(ready, 0);
        cudaDeviceSynchronize();
        assert(words[1] == 8);
    }
"""
PUT = "cudaGraphAddKernelNode(&putting, graph, nullptr, 0, &first);"
DOUBLE = "cudaGraphAddKernelNode(&doubling, graph, nullptr, 0, &second);"


def changed_lines(project, source):
    makefile = b"test: test.cu\n\tnvcc -arch=sm_90 $^ -o $@\n"
    report = project.write({"test.cu": source, "Makefile": makefile}).run("test")
    assert report["fix"], report["summary"]
    lines = (project.root / report["fix"]["path"]).read_text().splitlines()
    return report["cause"], [each for each in lines if each[0] in "+-" and each[:3] not in ("+++", "---")]


@pytest.mark.parametrize("fault", KERNELS)
def test_race_gets_the_patch_that_its_author_would_write(project, fault):
    kernel, wanted = KERNELS[fault]
    assert changed_lines(project, HEAD + kernel + MAIN) == ("race", wanted)


@pytest.mark.parametrize(
    ("order", "added"),
    [
        ((PUT, DOUBLE), "cudaGraphAddKernelNode(&doubling, graph, &putting, 1, &second);"),
        ((DOUBLE, PUT), "cudaGraphAddDependencies(graph, &putting, &doubling, "),
    ],
)
def test_graph_gets_its_missing_edge(project, order, added):
    cause, lines = changed_lines(project, GRAPH % order)
    assert cause == "stream"
    assert lines[-1].startswith(f"+    {added}")


LATE_WAIT = """
    #include <cassert>
    __global__ void put(int* word) { *word = 4; }
    __global__ void add(int* words) { words[2] = words[0] + words[1]; }
    void sum(int* words, cudaStream_t first, cudaStream_t second) {
        put<<<1, 1, 0, first>>>(words);
        put<<<1, 1, 0, second>>>(words + 1);
        add<<<1, 1, 0, first>>>(words);
    }
    int main() {
        int* words;
        cudaMallocManaged(&words, 12);
        words[1] = 0;
        cudaStream_t first, second;
        cudaStreamCreate(&first), cudaStreamCreate(&second);
        sum(words, first, second);
        cudaDeviceSynchronize();
        assert(words[2] == 8);
    }
"""


def test_work_behind_other_work_is_made_to_overtake_what_it_does_not_wait_for(project):
    makefile = b"test: test.cu\n\tnvcc -arch=sm_80 $^ -o $@\n"
    report = project.write({"test.cu": LATE_WAIT, "Makefile": makefile}).run("test")
    assert (report["verdict"], report["cause"]) == ("fixed", "stream")
    assert report["schedule"].startswith("deferred:")
