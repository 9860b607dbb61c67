// cp.async, and what all asynchronous copies share.
#include <algorithm>
#include <cstring>

#include "checks/checks.h"
#include "executor/async.h"

namespace kb {
namespace {

u64 copy_queue(const Thread& t) { return order::queue_of(order::Queue::copies, t.home(), t.index); }

void land(const AsyncCopy& copy) {
  memset(storage(copy.to), 0, copy.size);
  if (copy.from_size) memcpy(storage(copy.to), storage(copy.from), copy.from_size);
}

void land_copies(Thread& t, u32 last) {
  if (!t.under_way) return;
  for (auto& copies = t.under_way->copies; !copies.empty() && copies.front().operation <= last;
       copies.pop_front())
    land(copies.front());
  t.changed = 1;
}

}  // namespace

void start_piece(Thread& t, const Actor& actor, Piece piece, const void* value) {
  u32 kind = actor.reduces ? KB_ATOMIC_WRITE | KB_IS_NO_FLAG : KB_WRITE;
  Access read{KB_ACCESS(actor.site, piece.size, KB_READ)}, write{KB_ACCESS(actor.site, piece.size, kind)};
  u64 from = piece.from ? checked_address(t, piece.from, read) : 0, to = checked_address(t, piece.to, write);
  if (!the_grid.checking) return;
  shadows::Byte junk[16] = {};
  if (from) checks::async_access(t, actor.reading, actor.is_bulk, from, read, nullptr);
  for (u32 i = 0; from && kb_has_junk && i < piece.size; i++) junk[i] = shadows::given_byte(i);
  checks::async_access(t, actor.writing, actor.is_bulk, to, write, value);
  for (u32 i = 0; kb_has_junk && i < piece.size; i++) {
    if (actor.reduces) kb_use(&t, actor.site, shadows::given_byte(i));
    junk::store(t, actor.site, to + i, junk[i]);
  }
}

bool is_copying_the_same(const Thread& t, const Thread& other) {
  if (!t.under_way || !other.under_way || t.under_way->copies.empty()) return false;
  const AsyncCopy& own = t.under_way->copies.back();
  auto& theirs = other.under_way->copies;
  return own.operation == t.epoch && std::any_of(theirs.begin(), theirs.end(), [&](const AsyncCopy& each) {
           return &each != &own && each.to == own.to && each.from_size == own.from_size &&
                  (!own.from_size || each.from == own.from);
         });
}

void finish_operations(Thread& t) {
  land_copies(t, -1u);
  for (Landing& each : t.under_way->bulk_copies) each.land();
  t.under_way = nullptr;
}

}  // namespace kb

void kb_copy_async(kb_thread* thread, u32 site, u64 to, u64 from, u32 size, u32 from_size) {
  using namespace kb;
  Thread& t = thread_of(thread);
  UnderWay& own = made_on_demand(t.under_way);
  if (!own.open_copy || (the_grid.checking && own.open_copy < order::epoch_of(t)))
    own.copy_groups.latest = own.open_copy = order::issue(t, site, copy_queue(t));
  AsyncCopy copy =
      own.copies.emplace_back(AsyncCopy{to, from, size, std::min(size, from_size), own.open_copy});
  Actor actor{site, copy.operation, copy.operation, false, false};
  static const u8 kZeros[16] = {};
  for (u32 at = 0, step = copy.from_size % size ? 1 : size; at < size; at += step) {
    u64 source = at < copy.from_size ? from + at : 0;
    if (at < copy.from_size && !source) kb_odd_address(thread, 0, KB_ACCESS(site, step, KB_READ));
    start_piece(t, actor, {to + at, source, step},
                in_arena(source) ? storage(source)
                : source         ? nullptr
                                 : kZeros);
  }
  if (lands_at_once()) land(copy);
}

void kb_copy_commit(kb_thread* thread) {
  kb::UnderWay& own = kb::made_on_demand(kb::thread_of(thread).under_way);
  own.copy_groups.commit();
  own.open_copy = 0;
}

void kb_copy_wait(kb_thread* thread, u32 groups_left) {
  using namespace kb;
  Thread& t = thread_of(thread);
  u32 last = made_on_demand(t.under_way).copy_groups.finish_all_but(groups_left);
  land_copies(t, last);
  order::has_waited(t, copy_queue(t), last);
}

void kb_copies_arrive(kb_thread* thread, u32 site, u64 mbarrier, int is_counted) {
  using namespace kb;
  Thread& t = thread_of(thread);
  made_on_demand(t.under_way).open_copy = 0;
  if (!is_counted) expect_arrival(t, site, mbarrier);
  u32 operation = t.under_way->copy_groups.latest = order::issue(t, site, copy_queue(t));
  complete_later(t, site, mbarrier, copy_queue(t),
                 {operation, [&t, operation] { land_copies(t, operation); }}, 0, 1);
}
