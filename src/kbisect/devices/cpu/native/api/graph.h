// A graph keeps the tasks of the calls that were captured, or that its nodes stand for.
#pragma once
#include <any>

#include "api/kernels.h"

namespace kb {

struct Graph;

struct Node {
  cudaGraphNodeType type;
  std::vector<Task> tasks = {};
  std::any parameters = {};
  std::vector<std::shared_ptr<Graph>> bodies = {};  // Of a child graph or a conditional node.
  std::function<void(Stream&)> action = {};         // Of an event's node.
  u64 condition = 0;
  bool repeats = false, switches = false;  // How a condition chooses. Otherwise it is an "if".
  bool is_enabled = true;
  std::vector<Node*> dependencies = {};
  Graph* owner = nullptr;
  u64 serial = 0, original = 0;  // The second is that of the node that this is a copy of.
};

struct Graph {
  Graph();
  ~Graph();
  Node& add(Node node, std::vector<Node*> dependencies);
  void remove(Node& node);
  std::shared_ptr<Graph> copy() const;
  Node* copy_of(const Node& node) const;  // Also within its bodies.
  std::vector<Node*> in_order() const;    // Not all, if they have a cycle.

  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<std::pair<u64, u32>> default_conditions;
};

Graph* graph_of(cudaGraph_t handle);  // Both are null for one that is not live.
Node* node_of(cudaGraphNode_t handle);
inline cudaGraph_t handle_of(Graph* graph) { return reinterpret_cast<cudaGraph_t>(graph); }
inline cudaGraphNode_t handle_of(Node* node) { return reinterpret_cast<cudaGraphNode_t>(node); }
std::optional<std::vector<Node*>> nodes_of(const Graph* graph, const cudaGraphNode_t* handles, size_t count);
Graph& new_graph();  // The program's, until it destroys it.

// graph_nodes.cc. The node is made for a graph, or replaces what one does.
using Making = std::function<cudaError_t(const Call&, Node&)>;
Making kernel_node(const Kernel* kernel, dim3 grid, dim3 block, u32 shared, void** arguments);
Node event_node(cudaGraphNodeType type, cudaEvent_t event);
Node node_for(Task task);
cudaError_t add_node(const Call& call, cudaGraphNode_t* out, cudaGraph_t graph,
                     const cudaGraphNode_t* dependencies, size_t count, const Making& making);
cudaError_t change_node(const Call& call, Node* node, const Making& making);

// graph_launches.cc
Node* node_in(cudaGraphExec_t executable, cudaGraphNode_t node);

// capture.cc
void add_to_capture(Stream& stream, Node node);
void capture_event(const Event& event, const Stream& stream);
void forget_capture_of(const Event& event);
bool is_captured(const Event& event);
cudaError_t wait_in_capture(Stream& stream, const Event& event);
// Each spoils the captures that forbid the call, and then gives its error.
cudaError_t forbid_in_capture(const Stream& stream);
cudaError_t forbid_in_capture(const Event& event);
cudaError_t forbid_in_any_capture();
cudaError_t forbid_in_strict_capture();

// streams.cc
Event* event_of(cudaEvent_t handle);

}  // namespace kb

// CUDA 13 has given the edges' data to these calls.
#if CUDART_VERSION >= 13000
#define KB_EDGE_DATA(...) __VA_ARGS__,
#else
#define KB_EDGE_DATA(...)
#endif
