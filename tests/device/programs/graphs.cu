// Graphs: captured and explicit, nested, updated, with memory and conditions, and the errors of capture.
#include <cstring>

#include "check.h"

#define OK(call) CHECK((call) == cudaSuccess)

__global__ void add(int* to, const int* from, int more) { *to = *from + more; }
__global__ void count_down(int* left, int* turns, cudaGraphConditionalHandle condition) {
  ++*turns;
  cudaGraphSetConditional(condition, --*left > 0);
}

cudaStream_t first, second;
cudaEvent_t forked, joined;
int* words;

void launch(cudaGraphExec_t executable) {
  OK(cudaGraphLaunch(executable, first));
  OK(cudaStreamSynchronize(first));
}

cudaGraphExec_t ready(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph, 0));
  return executable;
}

template <class Calls>
cudaGraph_t captured(Calls calls) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  calls();
  OK(cudaStreamEndCapture(first, &graph));
  return graph;
}

cudaGraph_t diamond(int more, bool has_edge = true) {
  return captured([&] {
    cudaEventRecord(forked, first), cudaStreamWaitEvent(second, forked);
    add<<<1, 1, 0, second>>>(words + 1, words, more);
    cudaEventRecord(joined, second);
    add<<<1, 1, 0, first>>>(words + 2, words, 100);
    if (has_edge) cudaStreamWaitEvent(first, joined);
    add<<<1, 1, 0, first>>>(words + 3, words + 1, 1000);
    cudaStreamWaitEvent(first, joined);
  });
}

void test_capture_and_update() {
  cudaGraph_t graph = diamond(10);
  size_t count;
  OK(cudaGraphGetRootNodes(graph, nullptr, &count));
  finish();
  CHECK(count == 2 && words[3] == 0);
  cudaGraphExec_t executable = ready(graph);
  OK(cudaGraphDestroy(graph));
  for (int start : {1, 2}) {
    words[0] = start, launch(executable);
    CHECK(words[2] == 100 + start && words[3] == 1010 + start);
  }
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(executable, diamond(20), &result));
  launch(executable);
  CHECK(words[3] == 1022);
  CHECK(cudaGraphExecUpdate(executable, captured([] {}), &result) == cudaErrorGraphExecUpdateFailure);
  CHECK(result.result == cudaGraphExecUpdateErrorTopologyChanged && cudaGetLastError());
}

void test_explicit_nodes(bool has_edge) {
  cudaGraph_t graph;
  cudaGraphNode_t fill, kernel, child, copy, call;
  int *on_device, *to = words, more = 5, *pinned;
  cudaMalloc(&on_device, 4), cudaMallocHost(&pinned, 8);
  OK(cudaGraphCreate(&graph, 0));
  void* arguments[] = {&to, &on_device, &more};
  cudaKernelNodeParams sum = {(void*)add, 1, 1, 0, arguments};
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &sum));
  cudaMemsetParams pattern = {on_device, 0, 0x0102, 2, 2, 1};
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &pattern));
#if CUDART_VERSION >= 13000
  if (has_edge) OK(cudaGraphAddDependencies(graph, &fill, &kernel, nullptr, 1));
#else
  if (has_edge) OK(cudaGraphAddDependencies(graph, &fill, &kernel, 1));
#endif
  OK(cudaGraphAddChildGraphNode(&child, graph, &kernel, 1, captured([] { add<<<1, 1, 0, first>>>(words, words, 1); })));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, &child, 1, pinned, words, 4, cudaMemcpyDefault));
  cudaHostNodeParams doubling = {[](void* both) { ((int*)both)[1] = 2 * *(int*)both; }, pinned};
  OK(cudaGraphAddHostNode(&call, graph, &copy, 1, &doubling));
  cudaGraphExec_t executable = ready(graph);
  more = 7, launch(executable);
  if (!has_edge) return;
  CHECK(pinned[1] == 2 * 0x01020108);
  OK(cudaGraphExecKernelNodeSetParams(executable, kernel, &sum));
  launch(executable);
  CHECK(pinned[0] == 0x0102010a);
  OK(cudaGraphNodeSetEnabled(executable, kernel, 0));
  launch(executable);
  OK(cudaGraphKernelNodeGetParams(kernel, &sum));
  CHECK(pinned[0] == 0x0102010b && *(int*)sum.kernelParams[2] == 5 && sum.func == (void*)add);
}

void test_memory() {
  cudaGraphExec_t executable = ready(captured([] {
    int* scratch;
    OK(cudaMallocAsync(&scratch, 4, first));
    add<<<1, 1, 0, first>>>(scratch, words, 1);
    add<<<1, 1, 0, first>>>(words, scratch, 1);
    OK(cudaFreeAsync(scratch, first));
  }));
  words[0] = 0;
  for (int i = 0; i < 2; i++) OK(cudaGraphLaunch(executable, first));
  launch(executable);
  CHECK(words[0] == 6);
}

void test_loop() {
  cudaGraph_t graph;
  cudaGraphNode_t loop, turn;
  cudaGraphNodeParams about = {cudaGraphNodeTypeConditional};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&about.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  about.conditional.type = cudaGraphCondTypeWhile, about.conditional.size = 1;
#if CUDART_VERSION >= 13000
  OK(cudaGraphAddNode(&loop, graph, nullptr, nullptr, 0, &about));
#else
  OK(cudaGraphAddNode(&loop, graph, nullptr, 0, &about));
#endif
  int* turns = words + 1;
  void* arguments[] = {&words, &turns, &about.conditional.handle};
  cudaKernelNodeParams body = {(void*)count_down, 1, 1, 0, arguments};
  OK(cudaGraphAddKernelNode(&turn, about.conditional.phGraph_out[0], nullptr, 0, &body));
  cudaGraphExec_t executable = ready(graph);
  *turns = 0;
  for (int i = 0; i < 2; i++) words[0] = 4, launch(executable);
  CHECK(*turns == 8);
}

template <class Call>
void expect(cudaError_t of_call, cudaError_t of_end, Call call) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  CHECK(call() == of_call);
  CHECK(cudaStreamEndCapture(first, &graph) == of_end && cudaGetLastError());
}

void test_errors() {
  void* memory;
  constexpr auto kSpoiled = cudaErrorStreamCaptureInvalidated;
  expect(cudaErrorStreamCaptureUnsupported, kSpoiled, [] { return cudaStreamSynchronize(first); });
  expect(cudaErrorStreamCaptureUnsupported, kSpoiled, [&] { return cudaMalloc(&memory, 4); });
  expect(cudaErrorStreamCaptureImplicit, kSpoiled, [] { return cudaMemsetAsync(words, 0, 4, cudaStreamLegacy); });
  expect(cudaSuccess, cudaErrorStreamCaptureUnjoined, [] {
    cudaEventRecord(forked, first), cudaStreamWaitEvent(second, forked);
    return cudaMemsetAsync(words, 0, 4, second);
  });
}

int main(int count, char** arguments) {
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaEventCreate(&forked), cudaEventCreate(&joined);
  words = managed<int>(4);
  if (count > 1) {
    strcmp(arguments[1], "captured") ? test_explicit_nodes(false) : launch(ready(diamond(1, false)));
    return std::printf("%d\n", words[3]), 0;
  }
  test_capture_and_update();
  test_explicit_nodes(true);
  test_memory();
  test_loop();
  test_errors();
  std::puts("right");
}
