// What a kernel asks of the device runtime. Its launches run when it has ended, one after another, which is
// one of the orders that CUDA allows.
#include <cstring>

#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

constexpr u64 kTailLaunch = 3;  // cudaStreamTailLaunch

struct Children {
  std::map<u64, KernelCall> prepared;  // By the address of their arguments.
  std::vector<Task> first, last;
  std::map<std::pair<u64, u32>, u32> errors;  // By block and thread.
};

Children& children() { return immortal<Children>(); }

void add_child(u64 stream, Task task) {
  (stream == kTailLaunch ? children().last : children().first).push_back(std::move(task));
}

u32 fail(kb_thread* t, u32 error) { return children().errors[{thread_of(t).home().id, t->index}] = error; }

}  // namespace

void run_with_children(const KernelCall& call, const Work& work) {
  run_grid(*call.kernel, call.shape, call.parameters, work);
  for (std::vector<Task> waiting;;) {
    Children made = std::exchange(children(), {});
    for (const auto* some : {&made.last, &made.first})
      waiting.insert(waiting.end(), some->rbegin(), some->rend());
    if (waiting.empty() || sticky_error()) return;
    Task next = std::move(waiting.back());
    waiting.pop_back();
    run_as_part_of(work, next);
  }
}

std::deque<u32>& conditions() { return immortal<std::deque<u32>>(); }

}  // namespace kb

u64 kb_prepare_child(kb_thread* t, u32 site, u64 pointer, const u32* grid, const u32* block, u32 shared) {
  using namespace kb;
  const Kernel& parent = *the_grid.kernel;
  auto name = ask(messages::NameKernel{.parent = parent.id, .pointer = pointer}).name;
  if (!name) kb_unsupported(t, site, "a launch of a kernel from another module is not supported");
  const Kernel& kernel = *parent.module->kernel(*name);
  u64 size = kernel.parameters.empty() ? 1 : kernel.parameters.back().offset + kernel.parameters.back().size;
  u64 arguments = allocate(size, Memory::device, the_grid.work->stack, the_grid.work->device);
  children().prepared[arguments] = {
      &kernel, {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared}, std::string(size, 0)};
  return arguments;
}

u32 kb_launch_child(kb_thread* t, u64 arguments, u64 stream) {
  using namespace kb;
  auto prepared = children().prepared.extract(arguments);
  if (!prepared) return fail(t, 1);
  KernelCall& call = prepared.mapped();
  memcpy(call.parameters.data(), storage(arguments), call.parameters.size());
  release(arguments);
  const Work& parent = *the_grid.work;
  Stream own{0, false, parent.device};
  if (int error = error_of(vet(*call.kernel, call.shape, call.parameters, &own, parent.stack)))
    return fail(t, error);
  auto run = [call](const Work& work) { run_grid(*call.kernel, call.shape, call.parameters, work); };
  add_child(stream,
            {"launch", "", run, parent.stack, parent.device, call.shape.of(*call.kernel, call.parameters)});
  return 0;
}

u32 kb_transfer_after_launch(kb_thread* t, u64 to, u64 from_or_byte, u64 size, int fills, u64 stream) {
  using namespace kb;
  if (!size) return 0;
  if (!allocation_holding(to, size) || (!fills && !allocation_holding(from_or_byte, size))) return fail(t, 1);
  auto run = [=](const Work& work) {
    if (!fills) checks::transfer(work, {from_or_byte, size, 1, size, false});
    checks::transfer(work, {to, size, 1, size, true});
    if (fills) return void(memset(storage(to), from_or_byte, size));
    memmove(storage(to), storage(from_or_byte), size);
    initialized::inherit(to, from_or_byte, size);
  };
  add_child(stream, {fills ? "fill" : "copy", fills ? "cudaMemsetAsync" : "cudaMemcpyAsync", run,
                     the_grid.work->stack, the_grid.work->device});
  return 0;
}

u32 kb_last_error(kb_thread* t, int resets) {
  u32& error = kb::children().errors[{kb::thread_of(t).home().id, t->index}];
  return resets ? std::exchange(error, 0) : error;
}

u64 kb_error_text(u32 error, int as_name) {
  using namespace kb;
  const char* text = text_of_error(error, as_name);
  u64 &address = immortal<std::map<const char*, u64>>()[text], size = strlen(text) + 1;
  if (address) return address;
  keep_after_reset(address = allocate(size, Memory::device, 0));
  memcpy(storage(address), text, size);
  initialized::mark(address, size);
  return address;
}

void kb_set_condition(kb_thread* t, u32 site, u64 handle, u32 value) {
  if (handle - 1 >= kb::conditions().size()) kb_trap(t, site);
  kb::conditions()[handle - 1] = value;
}
