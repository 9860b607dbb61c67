// Stream capture, with the errors of the CUDA C++ Programming Guide's "Prohibited and Unhandled Operations".
#include <algorithm>
#include <cstring>
#include <set>

#include "../../../native/host_stack.h"
#include "api/graph.h"

KB_EXPORT void kbisect_refuse(const char* what);

namespace kb {
namespace {

struct Capture {
  Graph* graph;
  Stream* origin;
  cudaStreamCaptureMode mode;
  u64 id, thread;
  bool owns_graph, is_spoiled = false;
};

// Where a stream or an event stands in a capture.
struct Position {
  std::shared_ptr<Capture> capture;
  std::vector<Node*> last;  // What comes next depends on these.
};

struct Captures {
  std::map<const Stream*, Position> streams;
  std::map<const Event*, Position> events;
  u64 count = 0;
};

Captures& captures() { return immortal<Captures>(); }
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Position* position_in_capture(const Stream* stream) {
  auto found = captures().streams.find(stream);
  return found == captures().streams.end() ? nullptr : &found->second;
}

cudaError_t spoil(Capture& capture, cudaError_t error) {
  capture.is_spoiled = true;
  return error;
}

template <class Forbids>
cudaError_t spoil_each(cudaError_t error, Forbids forbids) {
  cudaError_t result = cudaSuccess;
  for (auto& [stream, position] : captures().streams)
    if (forbids(*stream, *position.capture)) result = spoil(*position.capture, error);
  return result;
}

void join_capture(Stream& stream, Position position) {
  captures().streams[&stream] = std::move(position);
  stream.capture = [&stream](Task task) { add_to_capture(stream, node_for(std::move(task))); };
}

void add_dependencies(Position& position, const std::vector<Node*>& more) {
  for (Node* node : more)
    if (!std::count(position.last.begin(), position.last.end(), node)) position.last.push_back(node);
}

cudaError_t begin(const Call& call, cudaStream_t handle, cudaStreamCaptureMode mode, Graph* graph,
                  std::vector<Node*> last) {
  Stream* stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  if (stream == &legacy_stream()) return call.fail(cudaErrorStreamCaptureUnsupported);
  if (stream->capture) return call.fail(cudaErrorIllegalState);
  Capture capture{graph ?: &new_graph(), stream, mode, ++captures().count, host_thread(), !graph};
  join_capture(*stream, {std::make_shared<Capture>(capture), std::move(last)});
  return call.done();
}

// Does the first stream come after all that the others have done?
bool is_joined(const Capture& capture) {
  std::set<Node*> before;
  for (std::vector<Node*> left = position_in_capture(capture.origin)->last; !left.empty();) {
    Node* node = left.back();
    left.pop_back();
    if (before.insert(node).second)
      left.insert(left.end(), node->dependencies.begin(), node->dependencies.end());
  }
  for (const auto& [stream, position] : captures().streams)
    for (Node* node : position.last)
      if (position.capture.get() == &capture && !before.count(node)) return false;
  return true;
}

void leave(const Capture& capture) {
  for (auto each = captures().streams.begin(); each != captures().streams.end();) {
    if (each->second.capture.get() == &capture) const_cast<Stream*>(each->first)->capture = nullptr;
    each = each->first->capture ? std::next(each) : captures().streams.erase(each);
  }
  for (auto each = captures().events.begin(); each != captures().events.end();)
    each = each->second.capture.get() == &capture ? captures().events.erase(each) : std::next(each);
}

}  // namespace

cudaError_t obstacle_from_capture(const Stream& stream) {
  if (captures().streams.empty()) return cudaSuccess;
  if (Position* own = position_in_capture(&stream))
    return own->capture->is_spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  return spoil_each(cudaErrorStreamCaptureImplicit, [&](const Stream& other, Capture&) {
    return other.follows_legacy && &stream == &legacy_stream(other.device);
  });
}

cudaError_t forbid_in_capture(const Stream& stream) {
  return stream.capture ? spoil(*position_in_capture(&stream)->capture, cudaErrorStreamCaptureUnsupported)
                        : cudaSuccess;
}

cudaError_t forbid_in_capture(const Event& event) {
  return is_captured(event) ? spoil(*captures().events[&event].capture, cudaErrorCapturedEvent) : cudaSuccess;
}

cudaError_t forbid_in_any_capture() {
  return spoil_each(cudaErrorStreamCaptureUnsupported,
                    [](const Stream& stream, Capture&) { return stream.device == current_device(); });
}

cudaError_t forbid_in_strict_capture() {
  return spoil_each(cudaErrorStreamCaptureUnsupported, [](const Stream&, Capture& capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed || capture.mode == cudaStreamCaptureModeRelaxed)
      return false;
    return capture.thread == host_thread() ||
           (thread_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal);
  });
}

void add_to_capture(Stream& stream, Node node) {
  Position& position = *position_in_capture(&stream);
  position.last = {&position.capture->graph->add(std::move(node), position.last)};
}

void capture_event(const Event& event, const Stream& stream) {
  captures().events[&event] = *position_in_capture(&stream);
}
void forget_capture_of(const Event& event) { captures().events.erase(&event); }
bool is_captured(const Event& event) { return captures().events.count(&event); }

cudaError_t wait_in_capture(Stream& stream, const Event& event) {
  Position* own = position_in_capture(&stream);
  if (!is_captured(event))
    return event.recorded ? spoil(*own->capture, cudaErrorStreamCaptureIsolation) : cudaSuccess;
  const Position& awaited = captures().events[&event];
  if (&stream == &legacy_stream()) return spoil(*awaited.capture, cudaErrorStreamCaptureImplicit);
  if (own && own->capture != awaited.capture) return spoil(*own->capture, cudaErrorStreamCaptureMerge);
  own ? add_dependencies(*own, awaited.last) : join_capture(stream, awaited);
  return cudaSuccess;
}

}  // namespace kb

using namespace kb;

KB_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  // Its operators are computed on the host, when they are called.
  if (strstr(binary_holding(__builtin_return_address(0)).name, "/libtorch_cuda.so"))
    kbisect_refuse("PyTorch's CUDA graphs are not supported");
  return begin(Call(), stream, mode, nullptr, {});
}

#if CUDART_VERSION >= 12030
KB_EXPORT cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                                    const cudaGraphNode_t* dependencies,
                                                    const cudaGraphEdgeData*, size_t count,
                                                    cudaStreamCaptureMode mode) {
  Call call;
  auto last = nodes_of(graph_of(graph), dependencies, count);
  return last ? begin(call, stream, mode, graph_of(graph), *last) : call.require(false);
}
#endif

KB_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* out) {
  Call call;
  Position* position = position_in_capture(call.stream(handle));
  if (out) *out = nullptr;
  if (!position) return call.fail(cudaErrorIllegalState);
  std::shared_ptr<Capture> capture = position->capture;
  if (capture->origin != call.stream(handle))
    return call.fail(spoil(*capture, cudaErrorStreamCaptureUnmatched));
  if (capture->mode != cudaStreamCaptureModeRelaxed && capture->thread != host_thread())
    return call.fail(cudaErrorStreamCaptureWrongThread);
  cudaError_t error = capture->is_spoiled   ? cudaErrorStreamCaptureInvalidated
                      : is_joined(*capture) ? cudaSuccess
                                            : cudaErrorStreamCaptureUnjoined;
  leave(*capture);
  if (error && capture->owns_graph) cudaGraphDestroy(handle_of(capture->graph));
  if (!error && out) *out = handle_of(capture->graph);
  return error ? call.fail(error) : call.done();
}

KB_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                               unsigned long long* id, cudaGraph_t* graph,
                                               const cudaGraphNode_t** last,
                                               KB_EDGE_DATA(const cudaGraphEdgeData** data) size_t* count) {
  Call call;
  Position* position = position_in_capture(call.stream(handle));
  if (!position) return call.answer(status, cudaStreamCaptureStatusNone);
  if (id) *id = position->capture->id;
  if (graph) *graph = handle_of(position->capture->graph);
  if (last) *last = reinterpret_cast<const cudaGraphNode_t*>(position->last.data());
  if (count) *count = position->last.size();
#if CUDART_VERSION >= 13000
  auto& plain_edges = immortal<std::vector<cudaGraphEdgeData>>();
  plain_edges.resize(position->last.size());
  if (data) *data = plain_edges.data();
#endif
  return call.answer(status, position->capture->is_spoiled ? cudaStreamCaptureStatusInvalidated
                                                           : cudaStreamCaptureStatusActive);
}

KB_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* out) {
  return cudaStreamGetCaptureInfo(stream, out, nullptr, nullptr, nullptr, nullptr);
}

KB_EXPORT cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t handle, cudaGraphNode_t* dependencies,
                                                          KB_EDGE_DATA(const cudaGraphEdgeData*) size_t count,
                                                          unsigned flags) {
  Call call;
  Position* position = position_in_capture(call.stream(handle));
  if (!position) return call.fail(cudaErrorIllegalState);
  auto nodes = nodes_of(position->capture->graph, dependencies, count);
  if (nodes && (flags & cudaStreamSetCaptureDependencies)) position->last.clear();
  if (nodes) add_dependencies(*position, *nodes);
  return call.require(nodes.has_value());
}

KB_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (mode) std::swap(*mode, thread_mode);
  return Call().require(mode);
}
