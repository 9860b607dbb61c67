#include "checks/offers.h"

#include <unordered_map>

#include "checks/junk.h"

namespace kb::offers {
namespace {

using Offer = std::array<shadows::Byte, KB_OFFER_SIZE>;
using Offers = std::unordered_map<u32, Offer>;  // Only of those that offer junk.

struct Market {
  Offers pending;                                   // By thread.
  std::vector<std::shared_ptr<const Offers>> seen;  // For each thread, by lane, from its latest collective.
};

void add(const Thread& t, u32 offset, shadows::Byte byte) {
  if (byte && offset < KB_OFFER_SIZE) junk::kept_for<Market>(t.home()).pending[t.index][offset] = byte;
}

const Offers* seen_by(const Thread& t) {
  const auto& seen = junk::kept_for<Market>(t.home()).seen;
  return seen.empty() ? nullptr : seen[t.index].get();
}

const shadows::Byte* offered(const Thread& t, u32 lane, u32 offset, u32 size) {
  const Offers* all = seen_by(t);
  if (!all || offset + size > KB_OFFER_SIZE) return shadows::kNothing;
  auto found = all->find(lane);
  return found == all->end() ? shadows::kNothing : &found->second[offset];
}

}  // namespace

void launch_begins() { immortal<std::deque<Market>>().clear(); }

void block_begins(const Block& block) { junk::kept_for<Market>(block) = {}; }

void exchange(const Block& block, u32 warp, u32 lanes) {
  Market& market = junk::kept_for<Market>(block);
  if (market.pending.empty() && market.seen.empty()) return;
  Offers all;
  each_bit(lanes, [&](u32 lane) {
    if (auto offer = market.pending.extract(warp * 32 + lane)) {
      offer.key() = lane;
      all.insert(std::move(offer));
    }
  });
  auto shared = all.empty() ? nullptr : std::make_shared<const Offers>(std::move(all));
  market.seen.resize(the_grid.block_size);
  each_bit(lanes, [&](u32 lane) { market.seen[warp * 32 + lane] = shared; });
}

}  // namespace kb::offers

void kb_offer(kb_thread* thread, u32 offset, u32 size, u32 count, ...) {
  using namespace kb;
  va_list values;
  va_start(values, count);
  shadows::each_byte(size, count, values,
                     [&](u32 at, shadows::Byte byte) { offers::add(thread_of(thread), offset + at, byte); });
  va_end(values);
}

void kb_offer_given(kb_thread* thread, u32 offset, u32 size) {
  for (u32 i = 0; i < size; i++)
    kb::offers::add(kb::thread_of(thread), offset + i, kb::shadows::given_byte(i));
}

int kb_was_offered_junk(kb_thread* thread) { return kb::offers::seen_by(kb::thread_of(thread)) != nullptr; }

u32 kb_offered(kb_thread* thread, u32 lane, u32 offset, u32 size) {
  return kb::shadows::joined(kb::offers::offered(kb::thread_of(thread), lane, offset, size), size);
}

void kb_give_offered(kb_thread* thread, u32 to, u32 lane, u32 offset, u32 size) {
  kb::shadows::give(to, kb::offers::offered(kb::thread_of(thread), lane, offset, size), size);
}

u32 kb_gathered(kb_thread* thread, kb_gathering how) {
  if (!kb_was_offered_junk(thread)) return 0;
  const kb_exchange& all = *kb::thread_of(thread).exchange;
  u32 shadow = 0, junk_lanes = 0;
  bool is_settled = false;  // by a lane that has no junk
  kb::each_bit(all.lanes, [&](u32 lane) {
    u32 offered = kb_offered(thread, lane, 0, 8);
    shadow = std::max(shadow, KB_SPOILED(offered));
    junk_lanes |= static_cast<u32>(offered != 0) << lane;
    is_settled |= !offered && how == (all.words[lane][0] ? KB_IF_ANY : KB_IF_ALL);
  });
  return how == KB_BALLOT ? kb_shadow(shadow, 0, junk_lanes) : is_settled ? 0 : shadow;
}
