// Graphs, and their edges. An edge's data can only loosen it, and here every edge is whole.
#include "api/graph.h"

#include <algorithm>
#include <cstring>
#include <set>

namespace kb {
namespace {

struct LiveGraphs {
  std::set<Graph*> graphs;
  std::set<Node*> nodes;
  std::map<Graph*, std::shared_ptr<Graph>> programs_own;
  u64 serial = 0;
};

LiveGraphs& live() { return immortal<LiveGraphs>(); }

cudaGraph_t keep(std::shared_ptr<Graph> graph) {
  return handle_of((live().programs_own[graph.get()] = graph).get());
}

// With no room given, only the count.
cudaError_t list(const Call& call, const std::vector<Node*>& nodes, cudaGraphNode_t* out, size_t* count) {
  if (!count) return call.require(false);
  for (size_t i = 0; out && i < *count; i++) out[i] = i < nodes.size() ? handle_of(nodes[i]) : nullptr;
  return call.answer(count, out ? std::min(*count, nodes.size()) : nodes.size());
}

template <class Wanted>
cudaError_t list_some(const Call& call, const Graph* graph, cudaGraphNode_t* out, size_t* count,
                      Wanted is_wanted) {
  if (!graph) return call.require(false);
  std::vector<Node*> found;
  for (const auto& node : graph->nodes)
    if (is_wanted(*node)) found.push_back(node.get());
  return list(call, found, out, count);
}

bool depends_on(const Node& node, const Node* other) {
  return std::count(node.dependencies.begin(), node.dependencies.end(), other);
}

void drop_edge(Node& node, Node* from) {
  auto& all = node.dependencies;
  all.erase(std::remove(all.begin(), all.end(), from), all.end());
}

cudaError_t change_edges(const Call& call, cudaGraph_t graph, const cudaGraphNode_t* from,
                         const cudaGraphNode_t* to, size_t count, bool adds) {
  auto firsts = nodes_of(graph_of(graph), from, count), seconds = nodes_of(graph_of(graph), to, count);
  if (!firsts || !seconds) return call.require(false);
  for (size_t i = 0; i < count; i++) {
    Node *first = (*firsts)[i], &second = *(*seconds)[i];
    if (depends_on(second, first) == adds || first == &second) return call.require(false);
    adds ? second.dependencies.push_back(first) : drop_edge(second, first);
  }
  return call.done();
}

[[maybe_unused]] void clear_edge_data(void* data, const size_t* count) {
  if (data && count) memset(data, 0, 8 * *count);
}

}  // namespace

Graph::Graph() { live().graphs.insert(this); }

Graph::~Graph() {
  live().graphs.erase(this);
  for (const auto& node : nodes) live().nodes.erase(node.get());
}

Node& Graph::add(Node node, std::vector<Node*> dependencies) {
  node.dependencies = std::move(dependencies), node.owner = this, node.serial = ++live().serial;
  return **live().nodes.insert(nodes.emplace_back(std::make_unique<Node>(std::move(node))).get()).first;
}

void Graph::remove(Node& node) {
  for (const auto& other : nodes) drop_edge(*other, &node);
  live().nodes.erase(&node);
  nodes.erase(
      std::find_if(nodes.begin(), nodes.end(), [&](const auto& each) { return each.get() == &node; }));
}

std::shared_ptr<Graph> Graph::copy() const {
  auto made = std::make_shared<Graph>();
  made->default_conditions = default_conditions;
  std::map<const Node*, Node*> copies;
  for (const auto& node : nodes) {
    Node& same = *(copies[node.get()] = &made->add(*node, node->dependencies));
    same.original = node->serial;
    for (auto& body : same.bodies) body = body->copy();
  }
  for (const auto& node : made->nodes)
    for (Node*& dependency : node->dependencies) dependency = copies[dependency];
  return made;
}

Node* Graph::copy_of(const Node& node) const {
  for (const auto& each : nodes) {
    if (each->original == node.serial) return each.get();
    for (const auto& body : each->bodies)
      if (Node* found = body->copy_of(node)) return found;
  }
  return nullptr;
}

// The oldest that can run goes first.
std::vector<Node*> Graph::in_order() const {
  std::map<Node*, std::vector<Node*>> dependents;
  std::map<Node*, size_t> missing;
  std::map<u64, Node*> ready;
  for (const auto& node : nodes) {
    for (Node* dependency : node->dependencies) dependents[dependency].push_back(node.get());
    if (!(missing[node.get()] = node->dependencies.size())) ready[node->serial] = node.get();
  }
  std::vector<Node*> order;
  while (!ready.empty())
    for (Node* next : dependents[order.emplace_back(ready.extract(ready.begin()).mapped())])
      if (!--missing[next]) ready[next->serial] = next;
  return order;
}

Graph* graph_of(cudaGraph_t handle) {
  auto* graph = reinterpret_cast<Graph*>(handle);
  return live().graphs.count(graph) ? graph : nullptr;
}

Node* node_of(cudaGraphNode_t handle) {
  auto* node = reinterpret_cast<Node*>(handle);
  return live().nodes.count(node) ? node : nullptr;
}

std::optional<std::vector<Node*>> nodes_of(const Graph* graph, const cudaGraphNode_t* handles, size_t count) {
  if (!graph || (count && !handles)) return {};
  std::vector<Node*> nodes;
  for (size_t i = 0; i < count; i++)
    if (Node* node = nodes.emplace_back(node_of(handles[i])); !node || node->owner != graph) return {};
  return nodes;
}

Graph& new_graph() { return *graph_of(keep(std::make_shared<Graph>())); }

}  // namespace kb

using namespace kb;

KB_EXPORT cudaError_t cudaGraphCreate(cudaGraph_t* out, unsigned) {
  Call call;
  return call.answer(out, handle_of(&new_graph()));
}

KB_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  Call call;
  return call.require(live().programs_own.erase(graph_of(graph)));
}

KB_EXPORT cudaError_t cudaGraphClone(cudaGraph_t* out, cudaGraph_t graph) {
  Call call;
  return graph_of(graph) ? call.answer(out, keep(graph_of(graph)->copy())) : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphNodeFindInClone(cudaGraphNode_t* out, cudaGraphNode_t node,
                                               cudaGraph_t clone) {
  Call call;
  Node* found = graph_of(clone) && node_of(node) ? graph_of(clone)->copy_of(*node_of(node)) : nullptr;
  return found ? call.answer(out, handle_of(found)) : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphDestroyNode(cudaGraphNode_t handle) {
  Call call;
  Node* node = node_of(handle);
  if (node) node->owner->remove(*node);
  return call.require(node);
}

KB_EXPORT cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* out) {
  Call call;
  return node_of(node) ? call.answer(out, node_of(node)->type) : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* out, size_t* count) {
  Call call;
  return list_some(call, graph_of(graph), out, count, [](Node&) { return true; });
}

KB_EXPORT cudaError_t cudaGraphGetRootNodes(cudaGraph_t graph, cudaGraphNode_t* out, size_t* count) {
  Call call;
  return list_some(call, graph_of(graph), out, count, [](Node& node) { return node.dependencies.empty(); });
}

KB_EXPORT cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* out,
                                                   KB_EDGE_DATA(cudaGraphEdgeData* data) size_t* count) {
  Call call;
  return KB_EDGE_DATA(clear_edge_data(data, count)) node_of(node)
             ? list(call, node_of(node)->dependencies, out, count)
             : call.require(false);
}

KB_EXPORT cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t handle, cudaGraphNode_t* out,
                                                     KB_EDGE_DATA(cudaGraphEdgeData* data) size_t* count) {
  Call call;
  Node* node = node_of(handle);
  return KB_EDGE_DATA(clear_edge_data(data, count)) list_some(
      call, node ? node->owner : nullptr, out, count, [&](Node& other) { return depends_on(other, node); });
}

KB_EXPORT cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t* from, cudaGraphNode_t* to,
                                        KB_EDGE_DATA(cudaGraphEdgeData* data) size_t* count) {
  Call call;
  if (!graph_of(graph)) return call.require(false);
  std::vector<Node*> firsts, seconds;
  for (const auto& node : graph_of(graph)->nodes)
    for (Node* dependency : node->dependencies) firsts.push_back(dependency), seconds.push_back(node.get());
  return KB_EDGE_DATA(clear_edge_data(data, count)) list(call, firsts, from, count)
             ?: list(call, seconds, to, count);
}

KB_EXPORT cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                               const cudaGraphNode_t* to,
                                               KB_EDGE_DATA(const cudaGraphEdgeData*) size_t count) {
  return change_edges(Call(), graph, from, to, count, true);
}

KB_EXPORT cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                                  const cudaGraphNode_t* to,
                                                  KB_EDGE_DATA(const cudaGraphEdgeData*) size_t count) {
  return change_edges(Call(), graph, from, to, count, false);
}
