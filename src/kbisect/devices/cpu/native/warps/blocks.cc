// Runs a block: its warps in turn, from one barrier to the next.
#include "warps/worker.h"

namespace kb::warps {
namespace {

// Turns of loops, for all the warps of a block. The scalar executor can tell a hang from long work.
constexpr s64 kFuel = 1 << 22;
constexpr s32 kLateTime = 1 << 30;

template <class T>
void fill(u8* lanes, u64 value) {
  std::fill_n(reinterpret_cast<T*>(lanes), 32, static_cast<T>(value));
}

void prepare_warp(Worker& worker, Warp& warp, u32 first) {
  const Grid& grid = the_grid;
  const Form& form = *worker.form;
  warp.registers = worker.scratch.take<u8>(form.source.register_bytes);
  warp.block = &worker.block;
  warp.grid = &grid;
  warp.local_base = kLocalStart;
  warp.first_thread = first;
  warp.watching = grid.checking;
  warp.lanes = -1u >> (32 - std::min(32u, grid.block_size - first));
  warp.frames = worker.scratch.take<u8>(32 * form.frame_size);
  warp.local_writers = worker.scratch.take<u32>(form.frame_size);
  u32 x = first % grid.ntid[0], y = first / grid.ntid[0] % grid.ntid[1],
      z = first / grid.ntid[0] / grid.ntid[1];
  for (u32 lane = 0; lane < 32; lane++) {
    warp.tid[0][lane] = x, warp.tid[1][lane] = y, warp.tid[2][lane] = z;
    if (++x == grid.ntid[0]) x = 0, y++;
    if (y == grid.ntid[1]) y = 0, z++;
  }
  for (auto [slot, width, value] : form.source.constants)
    (width == 4   ? fill<u32>
     : width == 8 ? fill<u64>
     : width == 2 ? fill<u16>
                  : fill<u8>)(warp.registers + slot, value);
  for (const Step& step : form.prologue) step.routine(&warp, step.operands, -1u);
}

void begin_block(Worker& worker, u64 id) {
  const Grid& grid = the_grid;
  const Form& form = *worker.form;
  worker.block.ctaid[0] = id % grid.nctaid[0];
  worker.block.ctaid[1] = id / grid.nctaid[0] % grid.nctaid[1];
  worker.block.ctaid[2] = id / grid.nctaid[0] / grid.nctaid[1];
  if (worker.moment.now > kLateTime) {
    worker.tiles.each([](Tile& tile) { tile.stamps.age(kTile); });
    worker.shared_stamps.age(worker.shared_size);
    worker.moment.now = 0;
  }
  worker.moment.block = worker.moment.now + kTick;
  // With checks, to read it gives the launch up.
  if (!grid.checking && (grid.kernel->static_shared || grid.dynamic_shared))
    fill_with_junk(worker.shared, grid.kernel->dynamic_shared_start + grid.dynamic_shared, id);
  for (Warp* warp = worker.warps; warp < worker.warps + worker.warp_count; warp++) {
    warp->at = form.steps.data();
    warp->live = warp->lanes;
    // Past a full tank, the scalar executor takes its threads in another order.
    warp->fuel = form.source.depends_on_order ? KB_FULL_TANK : kFuel / worker.warp_count;
    std::fill_n(warp->local_writers, form.frame_size, 0);
  }
}

// bar.red: the number of true predicates, with the number of threads in the upper half.
void count_votes(Worker& worker, const Step& barrier) {
  u32 votes = 0;
  Warp *first = worker.warps, *end = first + worker.warp_count;
  for (Warp* warp = first; warp < end; warp++)
    votes += __builtin_popcount(warp->live & ~lanes_equal_to<u8>(warp->operand<u8>(barrier, 1), 0)) +
             (__builtin_popcount(warp->live) << 16);
  for (Warp* warp = first; warp < end; warp++) std::fill_n(warp->operand<u32>(barrier, 0), 32, votes);
}

}  // namespace

void prepare(Worker& worker) {
  const Grid& grid = the_grid;
  worker.checking = grid.checking;
  worker.moment = {};
  worker.block.shared = kSharedStart;
  worker.ports = worker.scratch.zeros<Port>(worker.form->ports);
  worker.shared_size = round_up(grid.kernel->dynamic_shared_start + grid.dynamic_shared, 64);
  worker.shared = worker.scratch.take<u8>(worker.shared_size);
  worker.shared_stamps = {};
  worker.copy_count = 0;
  worker.is_copied_to = nullptr;
  worker.warp_count = (grid.block_size + 31) / 32;
  worker.warps = worker.scratch.take<Warp>(worker.warp_count);
  for (u32 i = 0; i < worker.warp_count; i++) {
    prepare_warp(worker, worker.warps[i], 32 * i);
    worker.copies[i].clear();
  }
}

void run_block(Worker& worker, u64 id) {
  begin_block(worker, id);
  worker.only_reads_shared = false;
  for (;;) {
    const Step* barrier = worker.furthest_access_of_leavers = nullptr;
    worker.moment.barrier = worker.moment.now + kTick;
    for (Warp* warp = worker.warps; warp < worker.warps + worker.warp_count; warp++) {
      if (warp->live) take_turn(worker, *warp);
      if (!warp->live) continue;
      if (KB_UNLIKELY(barrier && barrier != warp->at)) give_up("threads wait at different barriers");
      barrier = warp->at++;
    }
    if (!barrier) return;
    if (KB_UNLIKELY(worker.furthest_access_of_leavers > barrier))
      give_up("a thread may have skipped a barrier");
    worker.only_reads_shared = barrier->only_reads_follow;
    if (KB_UNLIKELY(barrier->count)) count_votes(worker, *barrier);
  }
}

}  // namespace kb::warps
