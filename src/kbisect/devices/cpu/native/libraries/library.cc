#include "libraries/library.h"

#include <dlfcn.h>

#include <cstring>

#include "checks/checks.h"

namespace kb {
namespace {

struct Running {
  const Work* work;
  const std::string& name;
  u32 stack;
};
const Running* running;

bool is_in_bounds(const Operand& operand) {
  u64 start = operand.spans.front().address;
  u64 size = operand.spans.back().address + operand.spans.back().extent() - start;
  if (in_arena(start)) return allocation_holding(start, size);
  return operand.may_be_on_host ? start : is_registered(start) && is_registered(start + size - 1);
}

void tell_checkers(const Operand& operand, bool writes) {
  if (operand.spans.empty() || !in_arena(operand.spans.front().address)) return;
  std::vector<Span> spans = operand.spans;
  for (Span& span : spans) span.writes = writes;
  checks::operand(*running->work, spans);
}

}  // namespace

LibraryCall::LibraryCall(const void* handle, const char* name)
    : call_(name),
      name_(name, strstr(name, "_v2") ? strlen(name) - 3 : strlen(name)),
      handle_(handle ? *static_cast<const Handle*>(handle) : Handle()),
      so_far_(handle ? kDone : kNoHandle) {}

Scalar LibraryCall::scalar(const void* place, cudaDataType type) {
  if (!place && so_far_ == kDone) so_far_ = kInvalid;
  if (handle_.scalars_on_device) scalars_.push_back(strided(place, size_of(type), {}, kRead));
  return {place, type, handle_.scalars_on_device};
}

LibraryCall::Outcome LibraryCall::review(const Operands& operands) const {
  for (const Operand& operand : operands)
    if (!operand.is_valid && so_far_ == kDone) return kInvalid;
  return so_far_;
}

LibraryCall::Outcome LibraryCall::perform_now(const Operands& operands, const std::function<void()>& work) {
  if (Outcome outcome = review(operands)) return outcome;
  for (const Operand& operand : operands)
    if (!operand.spans.empty() && in_arena(operand.spans[0].address) && !is_mapped(operand.spans[0].address))
      return kInvalid;
  Running now{nullptr, name_, host_stack()};
  running = &now;
  work();
  running = nullptr;
  return sticky_error() ? kFailed : kDone;
}

LibraryCall::Outcome LibraryCall::queue(Operands operands, std::function<void()> work) {
  if (Outcome outcome = review(operands)) return outcome;
  auto run = [name = name_, stack = host_stack(), scalars = scalars_, operands = std::move(operands),
              work = std::move(work)](const Work& own) {
    Running now{&own, name, stack};
    running = &now;
    if (uses(scalars) && uses(operands)) work();
    running = nullptr;
  };
  auto enqueue = [&](Stream& stream) { submit(stream, "library", name_, std::move(run)); };
  return call_.on(handle_.stream, enqueue) ? kFailed : kDone;
}

bool LibraryCall::wait() {
  return !call_.on(handle_.stream, [](Stream& stream) { synchronize(stream); });
}

bool uses(const Operands& operands) {
  for (const Operand& operand : operands)
    if ((operand.reads() || operand.writes()) && !operand.spans.empty() && !is_in_bounds(operand))
      return report_bad_operand(), false;
  // Reads come first, since a result may lie where an input does.
  for (const Operand& operand : operands)
    if (operand.reads()) tell_checkers(operand, false);
  for (const Operand& operand : operands)
    if (operand.writes()) tell_checkers(operand, true);
  return true;
}

void report_bad_operand() {
  emit(messages::BadOperand{.kind = "bad-operand", .call = running->name, .stack = running->stack});
  sticky_error() = cudaErrorIllegalAddress;
}

std::string inputs_of(const std::vector<Scalar>& scalars, const Operands& operands) {
  std::string inputs;
  auto append = [&](const u8* bytes, u64 size) { inputs.append(reinterpret_cast<const char*>(bytes), size); };
  for (const Scalar& scalar : scalars) append(scalar.bytes(), scalar.size());
  for (const Operand& operand : operands)
    if (operand.reads()) each_row(operand, append);
  return inputs;
}

void take_results(const messages::Computed& reply, const Operands& operands) {
  if (reply.has_bad_index) return report_bad_operand();
  const char* next = reply.results.data();
  auto take = [&](u8* bytes, u64 size) { memcpy(bytes, std::exchange(next, next + size), size); };
  for (const Operand& operand : operands)
    if (operand.writes()) each_row(operand, take);
}

void* nvidias(const char* name) {
  void* found = dlsym(RTLD_NEXT, name);
  if (!found) refuse(std::string("the library that has ") + name + " is not among the program's global ones");
  return found;
}

}  // namespace kb
