// Runs a grid on fibers. A fiber runs thread after thread, and only one that must wait keeps its fiber.
#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstring>

#include "checks/checks.h"
#include "executor/grid.h"
#include "warps/attempt.h"

// swapcontext() makes a system call; a launch switches tens of millions of times.
extern "C" void kb_switch(void** save, void* resume);
asm(R"(
  .text
  .hidden kb_switch
  .globl kb_switch
  .type kb_switch, @function
kb_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace kb {

Grid the_grid;

namespace {

constexpr u64 kStackSize = 256 << 10, kStackReserve = 48 << 10;
constexpr u64 kMaxFibers = (kLocalEnd - kLocalStart) / KB_LOCAL_WINDOW;
constexpr u64 kMaxResidentBlocks = (kSharedEnd - kSharedStart) / KB_SHARED_WINDOW - 1,
              kRandomResidentBlocks = 4;

struct Scheduler {
  u8* stacks = static_cast<u8*>(mmap(nullptr, kMaxFibers* kStackSize, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  u64 fibers = 0;
  std::vector<void*> idle_fibers;
  void* host = nullptr;
  std::deque<Block> blocks;
  std::vector<Block*> resident, spare;
  u64 lowest = 0, highest = 0, taken_early = 0;  // Clusters from lowest up to highest have not started.
  int stop_status = 0;
};

Scheduler* scheduler;

void shape_block(Block& block) {
  const Grid& grid = the_grid;
  block.threads.resize(grid.block_size);
  block.saved.assign(grid.block_size * grid.scalar->saved_words, 0);
  block.has_long_loops = true;
  block.contexts.assign(grid.block_size, nullptr);
  u32 index = 0;
  for (u32 z = 0; z < grid.ntid[2]; z++)
    for (u32 y = 0; y < grid.ntid[1]; y++)
      for (u32 x = 0; x < grid.ntid[0]; x++, index++)
        static_cast<kb_thread&>(block.threads[index]) = {&block, index, {x, y, z}, 0,     0, 0,
                                                         0,      0,     0,         &grid, 0, 0};
}

Block& vacant_block() {
  if (!scheduler->spare.empty()) {
    Block* block = scheduler->spare.back();
    scheduler->spare.pop_back();
    return *block;
  }
  u64 window = scheduler->resident.size();
  Block& block =
      window < scheduler->blocks.size() ? scheduler->blocks[window] : scheduler->blocks.emplace_back();
  block.shared = kSharedStart + window * KB_SHARED_WINDOW;
  shape_block(block);
  return block;
}

void admit_block(u64 id) {
  const Grid& grid = the_grid;
  Block& block = vacant_block();
  block.id = id;
  block.ctaid[0] = id % grid.nctaid[0];
  block.ctaid[1] = id / grid.nctaid[0] % grid.nctaid[1];
  block.ctaid[2] = id / grid.nctaid[0] / grid.nctaid[1];
  block.live_count = grid.block_size;
  block.live.add_run(0, grid.block_size);
  block.ready = block.live;
  if (std::exchange(block.has_long_loops, false))
    for (Thread& t : block.threads) t.loop.visits = 0;
  if (grid.kernel->static_shared || grid.dynamic_shared)
    fill_with_junk(storage(block.shared), grid.kernel->dynamic_shared_start + grid.dynamic_shared, id);
  if (u32 offset = grid.kernel->reserved_shared) memset(storage(block.shared + offset), 0, kReservedShared);
  if (KB_UNLIKELY(block.machinery)) {
    block.machinery = nullptr;
    for (Thread& t : block.threads) t.awaited = 0;
  }
  scheduler->resident.push_back(&block);
}

void admit(u64 cluster) {
  auto& resident = scheduler->resident;
  u32 size = the_grid.cluster_size;
  for (u32 rank = 0; rank < size; rank++) admit_block(size == 1 ? cluster : block_of_cluster(cluster, rank));
  form_cluster(&*(resident.end() - size));
  if (the_grid.checking) checks::cluster_begins(*resident.back()->cluster, resident.size() == size);
  if (the_grid.order == Order::descending) std::reverse(resident.end() - size, resident.end());
}

bool has_ended(const Cluster& cluster) {
  return std::none_of(cluster.blocks.begin(), cluster.blocks.end(),
                      [](Block* each) { return each->live_count; });
}

bool blocks_left() { return scheduler->lowest < scheduler->highest; }
bool has_room() {
  return scheduler->resident.size() + the_grid.cluster_size <=
         std::min(kMaxResidentBlocks, kMaxFibers / the_grid.block_size - 1);
}

void admit_next(bool from_the_top) {
  u64 id = from_the_top ? --scheduler->highest : scheduler->lowest++;
  if (id != scheduler->taken_early) admit(id);
}

void retire_and_refill() {
  auto& resident = scheduler->resident;
  for (size_t i = resident.size(); i--;)
    if (!resident[i]->live_count && has_ended(*resident[i]->cluster)) {
      scheduler->spare.push_back(resident[i]);
      resident.erase(resident.begin() + i);
    }
  bool random = the_grid.order == Order::random;
  while (blocks_left() && resident.size() < (random ? kRandomResidentBlocks : 1))
    admit_next(random ? next_random() & 1 : the_grid.order == Order::descending);
}

// Every thread that could run has used up its turn.
void next_round() {
  Round round = judge_round();
  if (round == Round::endless && !(blocks_left() && has_room())) report_hang(blocks_left());
  // Blocks that spin nearly always wait for lower ones.
  if (round != Round::moving)
    for (size_t more = scheduler->resident.size() / the_grid.cluster_size;
         more && blocks_left() && has_room(); more--)
      admit_next(false);
  for (Block* block : scheduler->resident) block->ready.take_all(block->parked);
}

Block* ready_block() {
  auto& resident = scheduler->resident;
  auto is_ready = [](Block* block) { return !block->ready.empty(); };
  size_t count =
      the_grid.order == Order::random ? std::count_if(resident.begin(), resident.end(), is_ready) : 0;
  size_t skipped = count ? next_random() % count : 0;
  for (Block* block : resident)
    if (is_ready(block) && !skipped--) return block;
  return nullptr;
}

Block* block_with_work() {
  auto& resident = scheduler->resident;
  for (;;) {
    retire_and_refill();
    if (resident.empty()) return nullptr;
    if (Block* block = ready_block()) return block;
    if (u64 id; take_block_for_swap(id) && (id = cluster_of_block(id)) >= scheduler->lowest &&
                id < scheduler->highest)
      admit(scheduler->taken_early = id);
    else if (release_held_thread())
      continue;
    else if (std::any_of(resident.begin(), resident.end(),
                         [](Block* block) { return !block->parked.empty(); }))
      next_round();
    else
      break_deadlock(*resident.front()->cluster);
  }
}

// Each has the same chance.
u32 random_bit(u32 bits) {
  for (u32 skipped = next_random() % __builtin_popcount(bits); skipped--;) bits &= bits - 1;
  return __builtin_ctz(bits);
}

// Leaves the choice in the_grid.current_block and returns the thread's index, or -1 at the end of the grid.
__attribute__((noinline)) s32 choose_slowly() {
  Grid& grid = the_grid;
  if (grid.order == Order::random || !grid.current_block || grid.current_block->ready.empty())
    grid.current_block = block_with_work();
  if (!grid.current_block) return -1;
  const ThreadSet& ready = grid.current_block->ready;
  if (grid.order != Order::random) return grid.order == Order::descending ? ready.last() : ready.first();
  u32 warp = random_bit(ready.warps());
  return warp * 32 + random_bit(ready.lanes(warp));
}

inline s32 choose_after(Block& block, u32 index) {
  if (KB_UNLIKELY(block.converging_count) && !block.ready.lanes(index / 32))
    release_converged(block, index / 32);
  return KB_UNLIKELY(the_grid.order != Order::ascending || block.ready.empty()) ? choose_slowly()
                                                                                : block.ready.first();
}

[[noreturn]] void fiber_main() {
  Grid& grid = the_grid;
  u64 number = (static_cast<u8*>(__builtin_frame_address(0)) - scheduler->stacks) / kStackSize;
  u64 local = kLocalStart + number * KB_LOCAL_WINDOW + number % 61 * 64;
  for (;;) {
    Thread& t = run_from(*grid.current, local);
    s32 next = choose_after(t.home(), t.index);
    void* context = next < 0 ? scheduler->host : grid.current_block->contexts[next];
    if (context)
      kb_switch(&scheduler->idle_fibers.emplace_back(), context);
    else
      grid.current = &grid.current_block->threads[next];
  }
}

__attribute__((noinline)) void* fiber_for(Thread& t) {
  the_grid.current = &t;
  if (!scheduler->idle_fibers.empty()) {
    void* context = scheduler->idle_fibers.back();
    scheduler->idle_fibers.pop_back();
    return context;
  }
  u64 number = scheduler->fibers++;
  // Staggered, or the tops of all stacks would compete for the same cache lines.
  void** top = reinterpret_cast<void**>(scheduler->stacks + (number + 1) * kStackSize - number % 64 * 192);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(fiber_main);
  return top - 8;
}

[[noreturn]] void return_to_host() {
  void* abandoned;
  kb_switch(&abandoned, scheduler->host);
  __builtin_unreachable();
}

// Cooperative groups keep their grid-wide barrier in memory that the driver provides.
u64 cooperative_workspace() {
  static u64 address = allocate(256, Memory::device, 0);
  keep_after_reset(address);
  memset(storage(address), 0, 256);
  initialized::mark(address, 256);
  return address;
}

}  // namespace

const std::vector<Block*>& resident_blocks() { return scheduler->resident; }

void switch_away(Thread& t) {
  Block& block = t.home();
  s32 next = choose_after(block, t.index);
  Block& next_block = *the_grid.current_block;
  if (&next_block == &block && static_cast<u32>(next) == t.index) return;
  void* context = next_block.contexts[next];
  kb_switch(&block.contexts[t.index], context ? context : fiber_for(next_block.threads[next]));
}

void abandon_launch(int fault) {
  sticky_error() = fault;
  return_to_host();
}

// From the host's stack, so that a debugger shows the test's call chain.
void stop_for_good(int status) {
  scheduler->stop_status = status;
  return_to_host();
}

void run_grid(const Kernel& kernel, const Shape& shape, const std::string& parameters, const Work& work) {
  reserve_arena();
  scheduler = &immortal<Scheduler>();
  Grid& grid = the_grid;
  grid = {};
  std::copy_n(shape.block, 3, grid.ntid);
  std::copy_n(shape.grid, 3, grid.nctaid);
  grid.has_clusters = shape.cluster[0] != 0;
  for (u32 axis = 0; axis < 3; axis++) grid.cluster[axis] = std::max(shape.cluster[axis], 1u);
  grid.cluster_size = grid.cluster[0] * grid.cluster[1] * grid.cluster[2];
  grid.dynamic_shared = shape.dynamic_shared;
  grid.parameters = kParameters;
  grid.workspace = shape.cooperative ? cooperative_workspace() : 0;
  grid.variables = kernel.variables.data();
  grid.kernel = &kernel;
  grid.work = &work;
  grid.checking = settings().checking;
  grid.block_size = grid.ntid[0] * grid.ntid[1] * grid.ntid[2];
  grid.block_count = static_cast<u64>(grid.nctaid[0]) * grid.nctaid[1] * grid.nctaid[2];
  memcpy(storage(kParameters), parameters.data(), parameters.size());
  choose_schedule(kernel.schedule);
  begin_progress();
  scheduler->spare.clear();
  scheduler->lowest = 0;
  scheduler->highest = scheduler->taken_early = grid.block_count / grid.cluster_size;
  if (grid.checking) checks::launch_begins();
  snapshot::launch_begins(kernel, shape, parameters, work.id);
  bool seeks_wraps = grid.checking && wraps::launch_begins(parameters);
  if (!(seeks_wraps && wraps::is_worth_slowness()) && warps::attempt()) return;

  grid.scalar = &kernel.scalar_form(seeks_wraps);
  u32 host_control = _mm_getcsr();
  _mm_setcsr(0x1f80 | kernel.float_control);
  s32 first = choose_slowly();
  kb_switch(&scheduler->host, fiber_for(grid.current_block->threads[first]));
  _mm_setcsr(host_control);

  snapshot::launch_ends();
  if (scheduler->stop_status) end_run(scheduler->stop_status);
  if (grid.checking) checks::launch_ends();
  if (!scheduler->resident.empty()) {
    scheduler->resident.clear();
    scheduler->blocks.clear();
    scheduler->idle_fibers.clear();
    scheduler->fibers = 0;
  }
}

}  // namespace kb

void kb_enter(kb_thread* t, u32 site) {
  using namespace kb;
  u64 stack_left = (static_cast<u8*>(__builtin_frame_address(0)) - scheduler->stacks) % kStackSize;
  if (stack_left > kStackReserve && t->local_top - t->local_base < KB_LOCAL_WINDOW - kPage) return;
  emit(messages::Finding{.kind = "stack-overflow", .access = checks::describe(thread_of(t), site)});
  abandon_launch(kIllegalAddress);
}
