// cp.async.bulk, cp.reduce.async.bulk and their tensor forms, and st.async.
#include <cstring>

#include "checks/checks.h"
#include "executor/async.h"

namespace kb {
namespace {

struct BulkCopy {
  kb_delivery how;
  kb_tensor_type type;
  std::vector<Piece> pieces = {};
  u8 fill[16] = {};  // For the pieces that have no source.
  bool rounds_to_tf32 = false;

  // Splits the bytes where an address is not aligned.
  void add(u64 to, u64 from, u32 size) {
    for (u32 done = 0, step; done < size; done += step) {
      step = 1u << __builtin_ctzll((to + done) | (from ? from + done : 0) | 16);
      while (step > size - done) step /= 2;
      pieces.push_back({to + done, from ? from + done : 0, step});
    }
  }

  // CUTLASS lets all the lanes of a warp start one and the same copy.
  u64 digest() const {
    if (!the_grid.checking || how.reduction != KB_REPLACE) return 0;
    u64 sum = 1;
    for (auto [to, from, size] : pieces) {
      u64 bytes[2] = {};
      memcpy(bytes, in_arena(from) ? storage(from) : fill, size);
      sum = scramble(scramble(scramble(sum + to) + bytes[0]) + bytes[1]);
    }
    return sum;
  }

  void land() const {
    for (auto [to, from, size] : pieces) {
      u8 *target = storage(to), *end = target + size;
      const u8* source = from ? storage(from) : fill;
      if (how.reduction == KB_REPLACE) memmove(target, source, size);
      for (u32 step = kb_tensor_element_size(type); how.reduction && target < end;
           target += step, source += step)
        how.reduce(how.reduction, type, target, source);
      for (u32* word = reinterpret_cast<u32*>(target); rounds_to_tf32 && word < reinterpret_cast<u32*>(end);
           word++)
        if (~*word & 0x7f800000) *word = (*word + 0xfff + (*word >> 13 & 1)) & ~0x1fffu;
    }
  }
};

u64 bulk_queue(order::Queue queue, const Thread& t) { return order::queue_of(queue, t.home(), t.index); }

void start_in_group(Thread& t, u32 site, BulkCopy copy) {
  UnderWay& own = made_on_demand(t.under_way);
  own.bulk_reads.latest = order::issue(t, site, bulk_queue(order::Queue::bulk_reads, t));
  own.bulk_writes.latest = order::issue(t, site, bulk_queue(order::Queue::bulk_writes, t), copy.digest());
  Actor actor{site, own.bulk_reads.latest, own.bulk_writes.latest, true, copy.how.reduction != KB_REPLACE};
  for (Piece piece : copy.pieces) start_piece(t, actor, piece);
  if (lands_at_once()) return copy.land();
  own.bulk_copies.push_back({actor.reading, [copy = std::move(copy)] { copy.land(); }});
}

void start_for_one_block(Thread& t, u32 site, BulkCopy copy) {
  u64 mbarrier = copy.how.mbarrier;
  const Block* owner = peer_holding(t, mbarrier);
  u64 queue =
      order::queue_of(order::Queue::mbarrier, owner ? *owner : t.home(), mbarrier % KB_SHARED_WINDOW / 8);
  u32 operation = order::issue(t, site, queue, copy.digest()), bytes = 0;
  Actor actor{site, operation, operation, true, copy.how.reduction != KB_REPLACE};
  for (Piece piece : copy.pieces) start_piece(t, actor, piece), bytes += piece.size;
  complete_later(t, site, mbarrier, queue, {operation, [copy = std::move(copy)] { copy.land(); }}, bytes, 0);
}

void start(Thread& t, u32 site, BulkCopy copy) {
  t.changed = 1;
  if (!copy.how.mbarrier) return start_in_group(t, site, std::move(copy));
  if (!copy.how.blocks) return start_for_one_block(t, site, std::move(copy));
  each_bit(copy.how.blocks, [&](u32 rank) {
    u64 window = t.block->shared + kb_distance_to_peer(&t, rank);
    BulkCopy theirs = copy;
    theirs.how.mbarrier = window + copy.how.mbarrier % KB_SHARED_WINDOW;
    for (Piece& piece : theirs.pieces) piece.to = window + piece.to % KB_SHARED_WINDOW;
    start_for_one_block(t, site, std::move(theirs));
  });
}

void need_alignment(Thread& t, u32 site, u64 address, u32 size, u32 kind) {
  if (!in_arena(address) || address % size) checked_address(t, address, {KB_ACCESS(site, size, kind)});
}

kb_tensor_map read_map(Thread& t, u32 site, u64 address, u32 rank) {
  need_alignment(t, site, address, 64, KB_READ);
  u8 bytes[round_up(sizeof(kb_tensor_map), 16)];
  for (u32 at = 0; at < sizeof bytes; at += 16)
    memcpy(bytes + at, kb_read(&t, address + at, KB_ACCESS(site, 16, KB_READ)), 16);
  kb_tensor_map map;
  memcpy(&map, bytes, sizeof map);
  bool is_valid = map.rank + 1u == rank && map.elemtype < KB_TENSOR_TYPES && map.swizzle_mode < 4;
  for (u32 i = 0; is_valid && i < rank; i++)
    is_valid = map.box_dim[i] - 1 < 256 && (!i || map.element_stride[i]);
  if (!is_valid) {
    emit(messages::Finding{.kind = "bad-tensor-map", .access = checks::describe(t, site)});
    abandon_launch(kIllegalInstruction);
  }
  if (map.interleave_layout) kb_unsupported(&t, site, "an interleaved tensor is not supported");
  return map;
}

// One line of the box, along the first dimension. `global` is zero if it lies outside the tensor.
void add_line(BulkCopy& copy, const kb_tensor_map& map, u64 shared, u64 global, s64 first) {
  s64 size = kb_tensor_element_size(map.elemtype), length = map.box_dim[0] * size;
  s64 start = -first * size, end = global ? start + map.global_dim[0] * size : start;
  for (s64 at = 0, next; at < length; at = next) {
    next = std::min({length, at / 16 * 16 + 16, at < start ? start : at < end ? end : length});
    u64 here = kb_swizzled(shared + at, 16 << map.swizzle_mode),
        there = at >= start && at < end ? global + at - start : 0;
    if (copy.how.mbarrier)
      copy.add(here, there, next - at);
    else if (there)
      copy.add(there, here, next - at);
  }
}

}  // namespace
}  // namespace kb

void kb_copy_bulk(kb_thread* thread, u32 site, kb_delivery how, u64 to, u64 from, u32 size, u32 type) {
  using namespace kb;
  Thread& t = thread_of(thread);
  if (!size) return;
  need_alignment(t, site, to, 16, KB_WRITE), need_alignment(t, site, from, 16, KB_READ);
  if (size % 16) need_alignment(t, site, to + size, 16, KB_WRITE);
  BulkCopy copy{how, static_cast<kb_tensor_type>(type)};
  // No more can be in bounds.
  copy.add(to, from, std::min<u32>(size, KB_SHARED_WINDOW));
  start(t, site, std::move(copy));
}

void kb_copy_tensor(kb_thread* thread, u32 site, kb_delivery how, u64 address, const s32* corner, u32 rank,
                    u64 shared) {
  using namespace kb;
  Thread& t = thread_of(thread);
  kb_tensor_map map = read_map(t, site, address, rank);
  need_alignment(t, site, shared, 128, how.mbarrier ? KB_WRITE : KB_READ);
  BulkCopy copy{how, static_cast<kb_tensor_type>(map.elemtype)};
  copy.rounds_to_tf32 = how.mbarrier && map.elemtype >= KB_TENSOR_TF32;
  // All ones are a NaN of every type.
  if (map.fill_mode) memset(copy.fill, 0xff, sizeof copy.fill);
  for (u32 steps[5] = {}, side = 0; side < rank;) {
    u64 global = map.global_address;
    for (u32 i = 1; global && i < rank; i++) {
      u64 index = static_cast<s64>(corner[i]) + steps[i];
      global = index < map.global_dim[i] ? global + index * map.global_stride[i - 1] : 0;
    }
    add_line(copy, map, shared, global, corner[0]);
    shared += map.box_dim[0] * kb_tensor_element_size(map.elemtype);
    if (copy.pieces.size() > KB_SHARED_WINDOW) break;
    for (side = 1; side < rank && (steps[side] += map.element_stride[side]) >= map.box_dim[side]; side++)
      steps[side] = 0;
  }
  start(t, site, std::move(copy));
}

void kb_store_async(kb_thread* thread, u32 site, kb_delivery how, u64 to, const void* value, u32 size,
                    u32 type) {
  using namespace kb;
  BulkCopy copy{how, static_cast<kb_tensor_type>(type), {{to, 0, size}}};
  memcpy(copy.fill, value, size);
  start(thread_of(thread), site, std::move(copy));
}

void kb_bulk_commit(kb_thread* thread) {
  kb::UnderWay& own = kb::made_on_demand(kb::thread_of(thread).under_way);
  own.bulk_reads.commit(), own.bulk_writes.commit();
}

void kb_bulk_wait(kb_thread* thread, u32 groups_left, int only_reads) {
  using namespace kb;
  Thread& t = thread_of(thread);
  UnderWay& own = made_on_demand(t.under_way);
  u32 last = own.bulk_reads.finish_all_but(groups_left);
  for (auto& all = own.bulk_copies; !all.empty() && all.front().operation <= last; all.pop_front())
    all.front().land(), t.changed = 1;
  order::has_waited(t, bulk_queue(order::Queue::bulk_reads, t), last);
  if (!only_reads)
    order::has_waited(t, bulk_queue(order::Queue::bulk_writes, t),
                      own.bulk_writes.finish_all_but(groups_left));
}

void kb_proxy_fence(kb_thread* t) {
  if (kb::the_grid.checking) kb::order::proxy_fence(kb::thread_of(t));
}
