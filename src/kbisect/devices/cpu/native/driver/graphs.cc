// Capture, and the graphs that it makes. Of explicit nodes there are only kernels and children.
#include "api/graph.h"
#include "driver/driver.h"

using namespace kb;

namespace {

Making driver_kernel(const CUDA_KERNEL_NODE_PARAMS* it) {
  if (it->extra) refuse("a kernel node's `extra` is not supported");
  return kernel_node(reinterpret_cast<Kernel*>(it->func ?: reinterpret_cast<CUfunction>(it->kern)),
                     {it->gridDimX, it->gridDimY, it->gridDimZ},
                     {it->blockDimX, it->blockDimY, it->blockDimZ}, it->sharedMemBytes, it->kernelParams);
}

}  // namespace

KB_EXPORT CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return result(cudaStreamBeginCapture(stream, static_cast<cudaStreamCaptureMode>(mode)));
}
KB_EXPORT CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
  return result(cudaStreamEndCapture(stream, out));
}
KB_EXPORT CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* out) {
  return result(cudaStreamIsCapturing(stream, reinterpret_cast<cudaStreamCaptureStatus*>(out)));
}
KB_EXPORT CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return result(cudaThreadExchangeStreamCaptureMode(reinterpret_cast<cudaStreamCaptureMode*>(mode)));
}

KB_EXPORT CUresult cuGraphCreate(CUgraph* out, unsigned flags) { return result(cudaGraphCreate(out, flags)); }
KB_EXPORT CUresult cuGraphDestroy(CUgraph graph) { return result(cudaGraphDestroy(graph)); }
KB_EXPORT CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* out, size_t* count) {
  return result(cudaGraphGetNodes(graph, out, count));
}
KB_EXPORT CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* dependencies,
                                        size_t count, const CUDA_KERNEL_NODE_PARAMS* it) {
  return result(add_node(Call(), out, graph, dependencies, count, driver_kernel(it)));
}
KB_EXPORT CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* dependencies,
                                            size_t count, CUgraph child) {
  return result(cudaGraphAddChildGraphNode(out, graph, dependencies, count, child));
}
KB_EXPORT CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                  const CUDA_KERNEL_NODE_PARAMS* it) {
  Call call;
  return result(change_node(call, node_in(executable, node), driver_kernel(it)));
}

KB_EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long flags) {
  return result(cudaGraphInstantiate(out, graph, flags));
}
KB_EXPORT CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                                     CUgraphExecUpdateResultInfo* out) {
  return result(
      cudaGraphExecUpdate(executable, graph, reinterpret_cast<cudaGraphExecUpdateResultInfo*>(out)));
}
KB_EXPORT CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return result(cudaGraphLaunch(executable, stream));
}
KB_EXPORT CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return result(cudaGraphExecDestroy(executable));
}
KB_DRIVER_HINT(cuGraphUpload, CUgraphExec, CUstream)
