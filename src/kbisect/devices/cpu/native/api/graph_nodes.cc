// Nodes that a program adds and changes itself. Each is made by capturing the call that it stands for.
#include <cstring>

#include "api/copies.h"
#include "api/graph.h"

namespace kb {
namespace {

// `parameters` are what the program gets when it asks.
Making captured(cudaGraphNodeType type, std::any parameters,
                std::function<cudaError_t(const Call&, cudaStream_t)> make_call) {
  return [=](const Call& call, Node& node) {
    node = {type, {}, parameters};
    Stream recorder{0, false, current_device()};
    recorder.capture = [&](Task task) { node.tasks.push_back(std::move(task)); };
    cudaError_t error = make_call(call, open_stream(recorder));
    close_stream(reinterpret_cast<cudaStream_t>(&recorder));
    return error;
  };
}

Making nothing() {
  return [](const Call& call, Node& node) { return node = {cudaGraphNodeTypeEmpty}, call.done(); };
}

template <class Parameters>
Making kernel(const Parameters* it) {
  if (it->extra) refuse("a kernel node's `extra` is not supported");
  return kernel_node(kernel_of(it->func), {it->gridDim.x, it->gridDim.y, it->gridDim.z},
                     {it->blockDim.x, it->blockDim.y, it->blockDim.z}, it->sharedMemBytes, it->kernelParams);
}

Making copy(const cudaMemcpy3DParms* it) {
  return captured(cudaGraphNodeTypeMemcpy, *it, [=](const Call& call, cudaStream_t stream) {
    return copy_volume(call, *it, stream, Waits::no);
  });
}

Making copy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  cudaMemcpy3DParms it = {};
  it.srcPtr = {const_cast<void*>(from), size, size, 1}, it.dstPtr = {to, size, size, 1};
  it.extent = {size, 1, 1}, it.kind = kind;
  return captured(cudaGraphNodeTypeMemcpy, it, [=](const Call& call, cudaStream_t stream) {
    return copy_volume(call, it, stream, Waits::no);
  });
}

char* in_symbol(const void* symbol, size_t offset) {
  void* start = nullptr;
  return cudaGetSymbolAddress(&start, symbol) ? nullptr : static_cast<char*>(start) + offset;
}

template <class Parameters>
Making fill(const Parameters* given) {
  cudaMemsetParams it{given->dst,         given->pitch, given->value,
                      given->elementSize, given->width, given->height};
  return captured(cudaGraphNodeTypeMemset, it, [=](const Call& call, cudaStream_t stream) {
    u32 size = it.elementSize;
    if (size != 1 && size != 2 && size != 4) return call.require(false);
    u32 mask = -1u >> (32 - 8 * size), pattern = (it.value & mask) * (-1u / mask);
    return fill_rows(call, it.dst, it.pitch, pattern, it.width * size, it.height, stream, Waits::no);
  });
}

template <class Parameters>
Making host(const Parameters* given) {
  cudaHostNodeParams it{given->fn, given->userData};
  return captured(cudaGraphNodeTypeHost, it, [=](const Call&, cudaStream_t stream) {
    return cudaLaunchHostFunc(stream, it.fn, it.userData);
  });
}

template <class Parameters>
Making allocation(Parameters* it) {
  return captured(cudaGraphNodeTypeMemAlloc, {}, [=](const Call& call, cudaStream_t stream) {
    if (cudaError_t error = call.on_device(call.stream(stream)->device = it->poolProps.location.id))
      return error;
    for (size_t i = 0; i < it->accessDescCount; i++) cudaMemPoolSetAccess(nullptr, it->accessDescs + i, 1);
    return cudaMallocAsync(&it->dptr, it->bytesize, stream);
  });
}

Making freeing(void* pointer) {
  return captured(cudaGraphNodeTypeMemFree, pointer,
                  [=](const Call&, cudaStream_t stream) { return cudaFreeAsync(pointer, stream); });
}

Making child(cudaGraph_t graph) {
  return [=](const Call& call, Node& node) {
    if (graph_of(graph)) node = {cudaGraphNodeTypeGraph, {}, {}, {graph_of(graph)->copy()}};
    return call.require(graph_of(graph));
  };
}

Making event(cudaGraphNodeType type, cudaEvent_t handle) {
  return [=](const Call& call, Node& node) {
    return node = event_node(type, handle), call.require(event_of(handle));
  };
}

#if CUDART_VERSION >= 12030
Making conditional(cudaConditionalNodeParams* it) {
  return [=](const Call& call, Node& node) {
    auto bodies = std::make_shared<std::vector<cudaGraph_t>>();
    node = {cudaGraphNodeTypeConditional, {}, bodies};
    node.condition = it->handle, node.repeats = it->type == 1, node.switches = it->type == 2;
    for (u32 i = 0; i < it->size; i++)
      bodies->push_back(handle_of(node.bodies.emplace_back(std::make_shared<Graph>()).get()));
    it->phGraph_out = bodies->data();
    return call.require(it->size && it->handle - 1 < conditions().size());
  };
}
#endif

#if CUDART_VERSION >= 12020
Making any_node(cudaGraphNodeParams* it) {
  switch (it->type) {
    case cudaGraphNodeTypeKernel:
      return kernel(&it->kernel);
    case cudaGraphNodeTypeMemcpy:
      return copy(&it->memcpy.copyParams);
    case cudaGraphNodeTypeMemset:
      return fill(&it->memset);
    case cudaGraphNodeTypeHost:
      return host(&it->host);
    case cudaGraphNodeTypeGraph:
      return child(it->graph.graph);
    case cudaGraphNodeTypeEmpty:
      return nothing();
    case cudaGraphNodeTypeWaitEvent:
      return event(it->type, it->eventWait.event);
    case cudaGraphNodeTypeEventRecord:
      return event(it->type, it->eventRecord.event);
    case cudaGraphNodeTypeMemAlloc:
      return allocation(&it->alloc);
    case cudaGraphNodeTypeMemFree:
      return freeing(it->free.dptr);
#if CUDART_VERSION >= 12030
    case cudaGraphNodeTypeConditional:
      return conditional(&it->conditional);
#endif
    default:
      refuse("a graph's node of type " + std::to_string(it->type) + " is not supported");
  }
}
#endif

template <class Parameters>
cudaError_t give_parameters(const Call& call, cudaGraphNode_t handle, cudaGraphNodeType type,
                            Parameters* out) {
  Node* node = node_of(handle);
  if (!node || node->type != type) return call.require(false);
  if (auto* known = std::any_cast<Parameters>(&node->parameters)) return call.answer(out, *known);
  refuse(std::string(call.name()) + " is not supported for a node that was captured");
}

}  // namespace

Making kernel_node(const Kernel* kernel, dim3 grid, dim3 block, u32 shared, void** arguments) {
  return captured(cudaGraphNodeTypeKernel, {}, [=](const Call& call, cudaStream_t stream) {
    return start_kernel(call, kernel, shape_of(grid, block, shared), arguments, stream);
  });
}

Node event_node(cudaGraphNodeType type, cudaEvent_t handle) {
  Node node{type, {}, handle};
  node.action = [=](Stream& stream) {
    if (Event* event = event_of(handle))
      type == cudaGraphNodeTypeEventRecord ? record(*event, stream) : wait_for(stream, event->clock);
  };
  return node;
}

Node node_for(Task task) {
  const std::pair<const char*, cudaGraphNodeType> kTypes[] = {
      {"copy", cudaGraphNodeTypeMemcpy},  {"download", cudaGraphNodeTypeMemcpy},
      {"fill", cudaGraphNodeTypeMemset},  {"callback", cudaGraphNodeTypeHost},
      {"free", cudaGraphNodeTypeMemFree}, {"allocation", cudaGraphNodeTypeMemAlloc}};
  for (auto [kind, type] : kTypes)
    if (!strcmp(kind, task.kind)) return {type, {std::move(task)}};
  return {cudaGraphNodeTypeKernel, {std::move(task)}};
}

cudaError_t add_node(const Call& call, cudaGraphNode_t* out, cudaGraph_t graph,
                     const cudaGraphNode_t* dependencies, size_t count, const Making& making) {
  Node node{};
  auto before = nodes_of(graph_of(graph), dependencies, count);
  if (cudaError_t error = before && out ? making(call, node) : call.require(false)) return error;
  return call.answer(out, handle_of(&graph_of(graph)->add(std::move(node), *before)));
}

cudaError_t change_node(const Call& call, Node* node, const Making& making) {
  Node fresh{};
  if (cudaError_t error = node ? making(call, fresh) : call.require(false)) return error;
  if (fresh.type != node->type) return call.require(false);
  node->tasks = fresh.tasks, node->parameters = fresh.parameters;
  node->bodies = fresh.bodies, node->action = fresh.action;
  return call.done();
}

}  // namespace kb

using namespace kb;

// Each kind of node has a call to add one, to change it, and to change it in an executable graph.
#define KB_ADDS(name, making, ...)                                                                         \
  KB_EXPORT cudaError_t name(cudaGraphNode_t* out, cudaGraph_t graph, const cudaGraphNode_t* dependencies, \
                             __VA_ARGS__) {                                                                \
    Call call;                                                                                             \
    return add_node(call, out, graph, dependencies, count, making);                                        \
  }
#define KB_CHANGES(name, making, ...)                             \
  KB_EXPORT cudaError_t name(cudaGraphNode_t node, __VA_ARGS__) { \
    Call call;                                                    \
    return change_node(call, node_of(node), making);              \
  }
#define KB_UPDATES(name, making, ...)                                                         \
  KB_EXPORT cudaError_t name(cudaGraphExec_t executable, cudaGraphNode_t node, __VA_ARGS__) { \
    Call call;                                                                                \
    return change_node(call, node_in(executable, node), making);                              \
  }
#define KB_NODE(adding, changing, making, ...)                     \
  KB_ADDS(cudaGraphAdd##adding, making, size_t count, __VA_ARGS__) \
  KB_CHANGES(cudaGraph##changing, making, __VA_ARGS__)             \
  KB_UPDATES(cudaGraphExec##changing, making, __VA_ARGS__)

KB_NODE(KernelNode, KernelNodeSetParams, kernel(it), const cudaKernelNodeParams* it)
KB_NODE(MemcpyNode, MemcpyNodeSetParams, copy(it), const cudaMemcpy3DParms* it)
KB_NODE(MemcpyNode1D, MemcpyNodeSetParams1D, copy(to, from, size, kind), void* to, const void* from,
        size_t size, cudaMemcpyKind kind)
KB_NODE(MemcpyNodeToSymbol, MemcpyNodeSetParamsToSymbol, copy(in_symbol(symbol, offset), from, size, kind),
        const void* symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind kind)
KB_NODE(MemcpyNodeFromSymbol, MemcpyNodeSetParamsFromSymbol, copy(to, in_symbol(symbol, offset), size, kind),
        void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind)
KB_NODE(MemsetNode, MemsetNodeSetParams, fill(it), const cudaMemsetParams* it)
KB_NODE(HostNode, HostNodeSetParams, host(it), const cudaHostNodeParams* it)
KB_NODE(EventRecordNode, EventRecordNodeSetEvent, event(cudaGraphNodeTypeEventRecord, it), cudaEvent_t it)
KB_NODE(EventWaitNode, EventWaitNodeSetEvent, event(cudaGraphNodeTypeWaitEvent, it), cudaEvent_t it)
KB_ADDS(cudaGraphAddEmptyNode, nothing(), size_t count)
KB_ADDS(cudaGraphAddMemAllocNode, allocation(it), size_t count, cudaMemAllocNodeParams* it)
KB_ADDS(cudaGraphAddMemFreeNode, freeing(it), size_t count, void* it)
KB_ADDS(cudaGraphAddChildGraphNode, child(it), size_t count, cudaGraph_t it)
KB_UPDATES(cudaGraphExecChildGraphNodeSetParams, child(it), cudaGraph_t it)
#if CUDART_VERSION >= 12020
KB_ADDS(cudaGraphAddNode, any_node(it), KB_EDGE_DATA(const cudaGraphEdgeData*) size_t count,
        cudaGraphNodeParams* it)
KB_CHANGES(cudaGraphNodeSetParams, any_node(it), cudaGraphNodeParams* it)
KB_UPDATES(cudaGraphExecNodeSetParams, any_node(it), cudaGraphNodeParams* it)
#endif

#if CUDART_VERSION >= 12030
KB_EXPORT cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* out, cudaGraph_t graph,
                                                       unsigned value, unsigned flags) {
  Call call;
  if (!graph_of(graph)) return call.require(false);
  conditions().push_back(value);
  if (flags & cudaGraphCondAssignDefault)
    graph_of(graph)->default_conditions.emplace_back(conditions().size(), value);
  return call.answer(out, conditions().size());
}
#endif

KB_EXPORT cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t handle, cudaKernelNodeParams* out) {
  Call call;
  Node* node = node_of(handle);
  if (!node || node->type != cudaGraphNodeTypeKernel) return call.require(false);
  auto* it = std::any_cast<KernelCall>(&node->tasks[0].parameters);
  // As for a library's kernel on a GPU.
  if (!it || !it->kernel->handle) return call.fail(cudaErrorInvalidDeviceFunction);
  auto& arguments = node->parameters.emplace<std::vector<void*>>();
  for (Extent each : it->kernel->parameters) arguments.push_back(it->parameters.data() + each.offset);
  const u32 *grid = it->shape.grid, *block = it->shape.block;
  return call.answer(out, cudaKernelNodeParams{const_cast<void*>(it->kernel->handle),
                                               {grid[0], grid[1], grid[2]},
                                               {block[0], block[1], block[2]},
                                               static_cast<u32>(it->shape.dynamic_shared),
                                               arguments.data(),
                                               nullptr});
}

KB_EXPORT cudaError_t cudaGraphMemcpyNodeGetParams(cudaGraphNode_t node, cudaMemcpy3DParms* out) {
  return give_parameters(Call(), node, cudaGraphNodeTypeMemcpy, out);
}
KB_EXPORT cudaError_t cudaGraphMemsetNodeGetParams(cudaGraphNode_t node, cudaMemsetParams* out) {
  return give_parameters(Call(), node, cudaGraphNodeTypeMemset, out);
}
KB_EXPORT cudaError_t cudaGraphHostNodeGetParams(cudaGraphNode_t node, cudaHostNodeParams* out) {
  return give_parameters(Call(), node, cudaGraphNodeTypeHost, out);
}

KB_EXPORT cudaError_t cudaGraphChildGraphNodeGetGraph(cudaGraphNode_t handle, cudaGraph_t* out) {
  Call call;
  Node* node = node_of(handle);
  return node && node->type == cudaGraphNodeTypeGraph ? call.answer(out, handle_of(node->bodies[0].get()))
                                                      : call.require(false);
}
