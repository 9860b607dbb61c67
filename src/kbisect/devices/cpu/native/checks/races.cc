#include "checks/races.h"

#include <algorithm>
#include <cstring>

#include "checks/findings.h"
#include "checks/summaries.h"
#include "checks/twins.h"
#include "executor/async.h"

namespace kb::races {
namespace {

// Epoch zero with no bytes ends a word's records; with some, it is a hole in them.
constexpr Record kHole = Record::of(0, 15, 0, 0, 0);

bool in_same_block(Record earlier, const Thread& t) {
  const Block& block = t.home();
  if (earlier.epoch() >= block.run_start && earlier.epoch() <= block.run_end) return true;
  return earlier.epoch() >= block.first_epoch && order::block_at(earlier.epoch()) == block.id;
}

u32 distance(Record earlier, u32 thread, bool same_block) {
  return !same_block ? 2 : earlier.thread() / 32 != thread / 32;
}

messages::Access describe(Record earlier) {
  const order::PastWork& work = order::work_at(earlier.epoch());
  messages::Access access{.work = work.id, .kind = earlier.kind()};
  if (work.kernel < 0) return access;
  access.kernel = work.kernel;
  access.site = earlier.site();
  if (earlier.epoch() <= order::timeline.work_start) return access;
  access.thread = earlier.thread();
  access.block = order::block_at(earlier.epoch());
  return access;
}

__attribute__((noinline)) void report(const Thread& t, u64 word, Record earlier, Record now,
                                      bool same_value) {
  using checks::Finding;
  bool across_streams = earlier.epoch() <= order::timeline.work_start;
  Finding finding = same_value ? Finding::same_value : across_streams ? Finding::stream_order : Finding::race;
  auto [writer, reader] = now.writes() ? std::pair(now, earlier) : std::pair(earlier, now);
  bool are_twins = finding == Finding::race && !reader.writes() && in_same_block(earlier, t) &&
                   twins::are(t.home(), writer.thread(), reader.site(), word);
  u32 how_far = across_streams ? 3 + order::work_at(earlier.epoch()).stream
                               : distance(earlier, t.index, in_same_block(earlier, t));
  if (!checks::is_first(are_twins ? Finding::twins : finding, now.site(), earlier.site(), how_far)) return;
  u64 address = word + __builtin_ctz(earlier.bytes() & now.bytes());
  const char* kind = same_value ? "same-value" : across_streams ? "stream-order" : "race";
  messages::Finding found = checks::bad_access(kind, t, address, {KB_ACCESS(now.site(), 0, now.kind())});
  found.earlier = describe(earlier);
  found.are_twins = are_twins;
  emit(found);
}

// A shuffle orders no write. But a lane that offers a value has finished reading, and the others wait for it.
bool read_before_exchange(Record earlier, const Thread& t) {
  return !earlier.writes() && earlier.thread() / 32 == t.warp() && in_same_block(earlier, t) &&
         !order::is_operation(earlier.epoch()) &&
         earlier.epoch() < std::min(t.last_exchange, t.home().threads[earlier.thread()].last_exchange);
}

// PTX ISA, "Causality Order": an atomic or volatile write precedes what is done after it was observed. So
// whoever takes the last ticket, or polls until all have come, may use the counter as it likes.
inline bool can_be_observed(Record earlier) {
  return earlier.writes() && !earlier.is_plain() && earlier.epoch() > order::timeline.work_start;
}

// Is all that `earlier` could still be needed for known from `now`, which is unordered with it?
inline bool retires(Record now, bool observes, Record earlier) {
  if (!now.writes() || now.is_plain() || (earlier.bytes() & ~now.bytes())) return false;
  bool is_stale_poll = earlier.kind() == KB_ATOMIC_READ && earlier.epoch() > order::timeline.work_start;
  return is_stale_poll || (observes && can_be_observed(earlier));
}

// A write that another instruction's atomic has retired. If that atomic only polls, it still explains a hang.
struct Retired {
  u64 word;
  Record write;
};
inline Retired& retired_at(u64 word) {
  static Retired latest[256];
  return latest[word / 4 % 256];
}

// The slow half: some record of the word is unordered with this access, and one of the two writes.
__attribute__((noinline)) void judge(const Thread& t, u64 word, Record now, u32 floor, bool unchanged) {
  Record suspects[kShadowPlanes];
  u32 count = 0;
  bool wrote_it_too = false, rival_write = false, polled_it = false;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) {
    Record earlier = *record_at(word, plane);
    if (!earlier.bytes()) break;
    if (earlier.epoch() < floor || !(earlier.bytes() & now.bytes())) continue;
    if (order::precedes(earlier.epoch(), earlier.thread(), t)) {
      wrote_it_too |= earlier.kind() == KB_WRITE && earlier.thread() == t.index &&
                      earlier.epoch() == now.epoch() && !(now.bytes() & ~earlier.bytes());
      polled_it |= earlier.kind() == KB_ATOMIC_READ && earlier.epoch() > order::timeline.work_start;
    } else if (conflict(earlier, now, in_same_block(earlier, t)) && !read_before_exchange(earlier, t)) {
      suspects[count++] = earlier;
      rival_write |= earlier.writes();
    }
  }
  // Reading back one's own store adds nothing: that store was judged against its rivals.
  if (wrote_it_too && !now.writes()) return;
  for (Record* each = suspects; each < suspects + count; each++) {
    if (polled_it && can_be_observed(*each)) continue;
    // What a copy writes may not be there yet.
    bool is_same =
        !each->writes() || !order::is_operation(each->epoch())
            ? unchanged && rival_write
            : now.writes() &&
                  (order::store_the_same(each->epoch(), now.epoch()) ||
                   (in_same_block(*each, t) && is_copying_the_same(t, t.home().threads[each->thread()])));
    report(t, word, *each, now, is_same);
  }
}

// Of many unordered accesses of one kind two are kept, as far apart as possible, so that any later access
// is unordered with at least one if it is with any.
inline bool replaces_peer(const Thread& t, Record first, Record second, Record now) {
  if (now.writes() || !in_same_block(first, t)) return true;
  return in_same_block(second, t) &&
         distance(first, now.thread(), true) >= distance(first, second.thread(), true);
}

inline __attribute__((always_inline)) void check_word(Thread& t, u64 word, Record now, u32 floor,
                                                      const u8* value, bool observes) {
  Record *room = nullptr, *peers[2] = {};
  bool suspicious = false;
  u32 superseded = 0;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) {
    Record* cell = record_at(word, plane);
    Record earlier = *cell;
    if (earlier.epoch() < floor) {
      if (!room) room = cell;
      if (!earlier.bytes()) break;
    } else if (!(earlier.bytes() & now.bytes())) {
      continue;
    } else if (order::precedes(earlier.epoch(), earlier.thread(), t)) {
      if (!(earlier.bytes() & ~now.bytes()) && (now.kind() == KB_WRITE || now.kind() == earlier.kind()))
        superseded |= 1u << plane;
    } else {
      suspicious |= (earlier.writes() || now.writes()) &&
                    (earlier.kind() != KB_ATOMIC_WRITE || now.kind() != KB_ATOMIC_WRITE);
      if (earlier.kind() == now.kind() && earlier.bytes() == now.bytes()) peers[peers[0] != nullptr] = cell;
      if (!retires(now, observes, earlier)) continue;
      superseded |= 1u << plane;
      if (earlier.writes() && earlier.site() != now.site()) retired_at(word) = {word, earlier};
    }
  }
  if (KB_UNLIKELY(suspicious)) {
    u32 skipped = __builtin_ctz(now.bytes());
    judge(t, word, now, floor,
          value && !memcmp(storage(word) + skipped, value, __builtin_popcount(now.bytes())));
  }
  if (superseded) {
    *record_at(word, __builtin_ctz(superseded)) = now;
    each_bit(superseded & (superseded - 1), [&](u32 plane) { *record_at(word, plane) = kHole; });
  } else if (peers[1]) {
    if (replaces_peer(t, *peers[0], *peers[1], now)) *peers[1] = now;
  } else {
    *(room ? room : peers[0] ? peers[0] : record_at(word, __builtin_ctz(now.bytes()))) = now;
  }
}

bool covers(const Work& work, Record now, Record earlier) {
  return !(earlier.bytes() & ~now.bytes()) && order::precedes_work(earlier.epoch(), work);
}

void transfer_word(const Work& work, u64 word, Record now) {
  Record* room = nullptr;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) {
    Record* cell = record_at(word, plane);
    Record earlier = *cell;
    bool settled = earlier.epoch() < order::timeline.settled_below;
    if (!settled && (earlier.bytes() & now.bytes()) && (earlier.writes() || now.writes()) &&
        !order::precedes_work(earlier.epoch(), work) &&
        checks::is_first(checks::Finding::stream_order, now.kind(), earlier.site(),
                         order::work_at(earlier.epoch()).stream))
      emit(messages::Finding{.kind = "stream-order",
                             .access = describe(now),
                             .earlier = describe(earlier),
                             .place = checks::describe_address(word)});
    if (!room && (!earlier.epoch() ||
                  ((now.writes() || !earlier.writes()) && (settled || covers(work, now, earlier)))))
      room = cell;
    if (!earlier.bytes()) break;
  }
  *(room ? room : record_at(word, kShadowPlanes - 1)) = now;
}

}  // namespace

inline __attribute__((always_inline)) void access(Thread& t, u64 address, Access access, const void* value) {
  // Shared memory belongs to one cluster at a time. In global memory, settled records still matter to other
  // streams.
  u32 floor = is_shared(address) ? t.home().cluster->first_epoch : order::timeline.oldest_that_matters;
  u32 size = access.size();
  Record now = Record::of(access.site(), size >= 4 ? 15u : ((1u << size) - 1) << address % 4, access.kind(),
                          t.index, order::epoch_of(t));
  auto* bytes = static_cast<const u8*>(value);
  for (u32 done = 0; done < size; done += 4)
    check_word(t, (address & ~3ull) + done, now, floor, bytes ? bytes + done : nullptr, access.observes());
}

void look_for_unfenced_writes(const Thread& t, u64 address, Access access) {
  u32 floor = is_shared(address) ? t.home().cluster->first_epoch : order::timeline.work_start + 1;
  for (u64 word = address & ~3ull; word < address + access.size(); word += 4)
    for (u32 plane = 0; plane < kShadowPlanes; plane++) {
      Record earlier = *record_at(word, plane);
      if (!earlier.bytes()) break;
      // NVIDIA's own code has no fence after a cp.async.
      if (earlier.epoch() < floor || !earlier.writes() || order::is_operation(earlier.epoch()) ||
          order::is_fenced(earlier.epoch(), earlier.thread()) ||
          !order::precedes(earlier.epoch(), earlier.thread(), t) ||
          !checks::is_first(checks::Finding::unfenced, access.site(), earlier.site()))
        continue;
      messages::Finding found = checks::bad_access("unfenced", t, word, access);
      found.earlier = describe(earlier);
      emit(found);
    }
}

std::optional<messages::Access> rival_writer(const Thread& t, u64 address) {
  if (!in_arena(address)) return {};
  std::vector<Record> records;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) records.push_back(*record_at(address, plane));
  if (retired_at(address).word == (address & ~3ull)) records.push_back(retired_at(address).write);
  std::stable_partition(records.begin(), records.end(),
                        [&](Record each) { return each.site() != t.last_access; });
  for (Record earlier : records)
    if (earlier.epoch() > order::timeline.work_start && earlier.writes() &&
        !order::precedes(earlier.epoch(), earlier.thread(), t))
      return describe(earlier);
  return {};
}

// CUDA C++ Programming Guide, "Memory Fence Functions" and "Atomic Functions": a kernel's volatile accesses,
// and its atomics at system scope, are meant to meet the host's.
Rival rival_of_host(u64 work, u64 address, bool host_writes) {
  summaries::record_all();
  Rival worst = Rival::none;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) {
    Record record = *record_at(address, plane);
    if (!record.epoch() || !(record.bytes() >> address % 4 & 1) || !(record.writes() || host_writes))
      continue;
    const order::PastWork& past = order::work_at(record.epoch());
    if (past.id != work) continue;
    bool is_flag = record.is_volatile() || record.kind() == KB_ATOMIC_READ ||
                   (record.kind() == KB_ATOMIC_WRITE && past.names_system_scope);
    bool is_fenced = record.writes() && record.epoch() >= past.first_system_fence;
    worst = std::max(worst, !is_flag ? Rival::data : is_fenced ? Rival::flag_after_fence : Rival::flag);
  }
  return worst;
}

void transfer(const Work& work, const Span& span) {
  if (!streams_can_overlap()) return;
  if (!order::has_unordered_work()) return summaries::add(work, span);
  for (u64 row = 0; row < span.rows; row++) {
    u64 start = span.address + row * span.pitch, end = start + span.width;
    expect_writes(record_at(start, 0), record_at(end, 0));
    for (u64 word = start & ~3ull; word < end; word += 4) {
      u32 bytes = (15u << (std::max(word, start) - word)) & (15u >> (word + 4 - std::min(word + 4, end)));
      transfer_word(work, word, Record::of(0, bytes, span.writes, 0, order::timeline.work_start));
    }
  }
}

}  // namespace kb::races
