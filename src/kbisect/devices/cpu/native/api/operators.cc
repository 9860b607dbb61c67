// Work that a framework computes on the host, and that counts as the device's: PyTorch's own operators.
// The agent in harness/python/agent/_kbisect/pytorch makes these calls.
#include <cstring>

#include "api/call.h"
#include "checks/checks.h"

using namespace kb;

namespace {

struct Rows {
  u64 address, width, count, pitch;
};

// The part of one tensor that is read, or written.
struct Operand {
  const Rows* rows;
  u64 row_groups;
  const u8* result;  // Null if it is read. Else the new bytes of `address`, and the others in their places.
  u64 address;
  u64 marker_size;  // Not zero if a fresh tensor is filled with NaNs, which shows what is left unwritten.
};

struct Use {
  std::vector<Span> spans;
  std::string result;
  u64 marker_size;
};

template <class Visit>
void each_row(const std::vector<Span>& spans, Visit visit) {
  for (const Span& span : spans)
    for (u64 row = 0; row < span.rows; row++) visit(span.address + row * span.pitch, span.width);
}

Use kept(const Operand& operand) {
  Use use{{}, {}, operand.marker_size};
  for (const Rows* rows = operand.rows; rows < operand.rows + operand.row_groups; rows++)
    use.spans.push_back({rows->address, rows->width, rows->count, rows->pitch, operand.result != nullptr});
  if (operand.result)
    each_row(use.spans, [&](u64 at, u64 width) {
      use.result.append(reinterpret_cast<const char*>(operand.result) + (at - operand.address), width);
    });
  return use;
}

void write(const Use& use) {
  const char* next = use.result.data();
  each_row(use.spans,
           [&](u64 at, u64 width) { memcpy(storage(at), std::exchange(next, next + width), width); });
  if (use.marker_size) leftovers::mark(use.spans.front(), use.marker_size);
}

void perform(const Work& work, const std::vector<Use>& uses) {
  for (const Use& use : uses) {
    checks::operand(work, use.spans);
    if (use.spans.front().writes) write(use);
  }
}

}  // namespace

KB_EXPORT u8* kbisect_bytes_behind(u64 address) { return storage(address); }

// Runs the work whose results an operator must see. The host learns nothing, as it does not wait on a GPU.
KB_EXPORT cudaError_t kbisect_catch_up(cudaStream_t handle) {
  return Call("kbisect_catch_up").on(handle, [](Stream& stream) { run_all(stream); });
}

// Operands that are read come first.
KB_EXPORT cudaError_t kbisect_submit_operator(const char* name, cudaStream_t handle, const Operand* operands,
                                              u64 count, int makes_nan) {
  return Call().on(handle, [&](Stream& stream) {
    auto uses = std::make_shared<std::vector<Use>>();
    for (const Operand* each = operands; each < operands + count; each++) uses->push_back(kept(*each));
    submit(stream, "operator", name, [uses, makes_nan](const Work& work) {
      perform(work, *uses);
      if (makes_nan) emit(messages::NanSeen{.work = work.id});
    });
  });
}

KB_EXPORT void kbisect_refuse(const char* what) {
  Call call("operator");
  refuse(what);
}
