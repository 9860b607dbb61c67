// Executable graphs. A launch gives each branch a stream of its own, so that edges are the only order.
#include <algorithm>

#include "api/graph.h"

namespace kb {
namespace {

struct Executable {
  std::shared_ptr<Graph> graph;
  unsigned long long flags;
  std::vector<Stream*> branches = {};
  Clock latest_launch = {};
};

std::map<cudaGraphExec_t, std::unique_ptr<Executable>>& executables() {
  return immortal<std::map<cudaGraphExec_t, std::unique_ptr<Executable>>>();
}

Executable* executable_of(cudaGraphExec_t handle) {
  auto found = executables().find(handle);
  return found == executables().end() ? nullptr : found->second.get();
}

class GraphLaunch {
 public:
  explicit GraphLaunch(Executable& executable) : branches_(executable.branches) {}

  void give(const Graph& graph, Stream& stream) {
    struct Given {
      Stream* stream;
      Clock clock;
    };
    Clock start = position_of(stream);
    std::map<const Node*, Given> given;
    std::map<Stream*, const Node*> latest;
    for (Node* node : graph.in_order()) {
      auto& before = node->dependencies;
      auto continued = std::find_if(before.begin(), before.end(),
                                    [&](Node* each) { return latest[given[each].stream] == each; });
      Stream& own = given.empty()               ? stream
                    : continued != before.end() ? *given[*continued].stream
                                                : branch(stream);
      wait_for(own, start);
      for (Node* each : before) wait_for(own, given[each].clock);
      if (node->is_enabled) give(*node, own);
      given[latest[&own] = node] = {&own, own.clock};
    }
    for (auto [own, node] : latest) wait_for(stream, own->clock);
  }

 private:
  Stream& branch(const Stream& from) {
    if (branches_used_ == branches_.size()) branches_.push_back(&create_stream(false, from.device));
    return *branches_[branches_used_++];
  }

  void give(const Node& node, Stream& stream) {
    for (const Task& task : node.tasks) submit(stream, task, number_);
    if (node.action) node.action(stream);
    if (node.type == cudaGraphNodeTypeGraph) give(*node.bodies[0], stream);
    for (size_t used = branches_used_; node.condition; branches_used_ = used) {
      run_all(stream);
      u32 value = conditions()[node.condition - 1], chosen = node.switches ? value : !value;
      if (chosen >= node.bodies.size() || sticky_error()) return;
      give(*node.bodies[chosen], stream);
      if (!node.repeats) return;
    }
  }

  static inline u64 launches = 0;
  u64 number_ = ++launches;
  std::vector<Stream*>& branches_;
  size_t branches_used_ = 0;
};

template <class Visit>
void each_graph(const Graph& graph, Visit visit) {
  visit(graph);
  for (const auto& node : graph.nodes)
    for (const auto& body : node->bodies) each_graph(*body, visit);
}

// Nodes are paired by their order.
cudaGraphExecUpdateResult compare(const Graph& old, const Graph& fresh, cudaGraphNode_t* culprit) {
  if (old.nodes.size() != fresh.nodes.size()) return cudaGraphExecUpdateErrorTopologyChanged;
  std::map<Node*, Node*> partners;
  for (size_t i = 0; i < old.nodes.size(); i++) partners[old.nodes[i].get()] = fresh.nodes[i].get();
  for (const auto& node : old.nodes) {
    Node& partner = *partners[node.get()];
    *culprit = handle_of(&partner);
    if (node->type != partner.type) return cudaGraphExecUpdateErrorNodeTypeChanged;
    if (node->bodies.size() != partner.bodies.size() ||
        !std::equal(node->dependencies.begin(), node->dependencies.end(), partner.dependencies.begin(),
                    partner.dependencies.end(), [&](Node* a, Node* b) { return partners[a] == b; }))
      return cudaGraphExecUpdateErrorTopologyChanged;
    for (size_t i = 0; i < node->bodies.size(); i++)
      if (auto result = compare(*node->bodies[i], *partner.bodies[i], culprit)) return result;
  }
  *culprit = nullptr;
  return cudaGraphExecUpdateSuccess;
}

// The program goes on naming the nodes by those of the first graph.
void update(Graph& old, const Graph& fresh) {
  old.default_conditions = fresh.default_conditions;
  for (size_t i = 0; i < old.nodes.size(); i++) {
    Node &node = *old.nodes[i], &partner = *fresh.nodes[i];
    node.tasks = partner.tasks, node.action = partner.action, node.condition = partner.condition;
    for (size_t body = 0; body < node.bodies.size(); body++)
      update(*node.bodies[body], *partner.bodies[body]);
  }
}

}  // namespace

Node* node_in(cudaGraphExec_t executable, cudaGraphNode_t node) {
  return executable_of(executable) && node_of(node)
             ? executable_of(executable)->graph->copy_of(*node_of(node))
             : nullptr;
}

}  // namespace kb

using namespace kb;

KB_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* out, cudaGraph_t handle,
                                           unsigned long long flags) {
  Call call;
  bool is_valid = graph_of(handle) && out;
  if (is_valid)
    each_graph(*graph_of(handle),
               [&](const Graph& each) { is_valid &= each.in_order().size() == each.nodes.size(); });
  if (!is_valid) return call.require(false);
  auto made = std::make_unique<Executable>(Executable{graph_of(handle)->copy(), flags});
  *out = reinterpret_cast<cudaGraphExec_t>(made.get());
  executables()[*out] = std::move(made);
  return call.done();
}

KB_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t graph,
                                                    unsigned long long flags) {
  return cudaGraphInstantiate(out, graph, flags);
}

KB_EXPORT cudaError_t cudaGraphInstantiateWithParams(cudaGraphExec_t* out, cudaGraph_t graph,
                                                     cudaGraphInstantiateParams* parameters) {
  cudaError_t error = cudaGraphInstantiate(out, graph, parameters->flags);
  parameters->errNode_out = nullptr;
  parameters->result_out = error ? cudaGraphInstantiateError : cudaGraphInstantiateSuccess;
  return error;
}

KB_EXPORT cudaError_t cudaGraphExecGetFlags(cudaGraphExec_t handle, unsigned long long* out) {
  Call call;
  return executable_of(handle) ? call.answer(out, executable_of(handle)->flags) : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  Call call;
  return call.require(executables().erase(handle));
}

KB_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t where) {
  Call call;
  Executable* executable = executable_of(handle);
  if (!executable) return call.require(false);
  return call.on(where, [&](Stream& stream) {
    if (stream.capture)
      return add_to_capture(stream, {cudaGraphNodeTypeGraph, {}, {}, {executable->graph->copy()}});
    wait_for(stream, executable->latest_launch);
    each_graph(*executable->graph, [](const Graph& each) {
      for (auto [condition, value] : each.default_conditions) conditions()[condition - 1] = value;
    });
    GraphLaunch(*executable).give(*executable->graph, stream);
    executable->latest_launch = stream.clock;
  });
}

KB_EXPORT cudaError_t cudaGraphExecUpdate(cudaGraphExec_t handle, cudaGraph_t graph,
                                          cudaGraphExecUpdateResultInfo* out) {
  Call call;
  Executable* executable = executable_of(handle);
  if (!executable || !graph_of(graph) || !out) return call.require(false);
  *out = {};
  if ((out->result = compare(*executable->graph, *graph_of(graph), &out->errorNode)))
    return call.fail(cudaErrorGraphExecUpdateFailure);
  update(*executable->graph, *graph_of(graph));
  return call.done();
}

KB_EXPORT cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t handle,
                                              unsigned is_enabled) {
  Call call;
  Node* node = node_in(executable, handle);
  return node ? call.answer(&node->is_enabled, is_enabled) : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphNodeGetEnabled(cudaGraphExec_t executable, cudaGraphNode_t handle,
                                              unsigned* out) {
  Call call;
  Node* node = node_in(executable, handle);
  return node ? call.answer(out, node->is_enabled) : call.require(false);
}

KB_HINT(cudaGraphUpload, cudaGraphExec_t, cudaStream_t)
KB_HINT(cudaDeviceGraphMemTrim, int)

// Graphs keep no memory in reserve.
KB_EXPORT cudaError_t cudaDeviceGetGraphMemAttribute(int device, cudaGraphMemAttributeType name, void* out) {
  Call call;
  if (name != cudaGraphMemAttrUsedMemCurrent && name != cudaGraphMemAttrReservedMemCurrent)
    refuse("the peak of the graphs' memory is not supported");
  return call.on_device(device) ?: call.answer(static_cast<u64*>(out), memory_of_graphs(device));
}
