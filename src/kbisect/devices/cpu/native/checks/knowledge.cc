#include "checks/knowledge.h"

#include <deque>

#include "core/channel.h"

namespace kb {

// A leaf has no branching bit, and `prefix` is its party.
struct KnowledgeNode {
  u64 prefix;
  u32 level, epoch;  // The branching bit's position plus one.
  Knowledge side[2];
  bool covers(u64 key) const { return (key ^ prefix) >> level == 0; }
  bool side_of(u64 key) const { return key >> (level - 1) & 1; }
};

namespace knowledge {
namespace {

Knowledge keep(const KnowledgeNode& node) {
  return &immortal<std::deque<KnowledgeNode>>().emplace_back(node);
}

Knowledge with_sides(Knowledge node, Knowledge low, Knowledge high) {
  return low == node->side[0] && high == node->side[1] ? node
                                                       : keep({node->prefix, node->level, 0, {low, high}});
}

}  // namespace

Knowledge fact(u64 party, u32 epoch) { return keep({party, 0, epoch, {}}); }

Knowledge join(Knowledge a, Knowledge b) {
  if (a == b || !b) return a;
  if (!a) return b;
  if (a->level < b->level) std::swap(a, b);
  if (!a->covers(b->prefix)) {
    u32 level = 64 - __builtin_clzll(a->prefix ^ b->prefix);
    return a->prefix < b->prefix ? keep({a->prefix, level, 0, {a, b}}) : keep({a->prefix, level, 0, {b, a}});
  }
  if (!a->level) return a->epoch >= b->epoch ? a : b;
  if (a->level > b->level)
    return a->side_of(b->prefix) ? with_sides(a, a->side[0], join(a->side[1], b))
                                 : with_sides(a, join(a->side[0], b), a->side[1]);
  Knowledge low = join(a->side[0], b->side[0]), high = join(a->side[1], b->side[1]);
  return low == b->side[0] && high == b->side[1] ? b : with_sides(a, low, high);
}

u32 epoch_of(Knowledge known, u64 party) {
  while (known && known->level) known = known->side[known->side_of(party)];
  return known && known->prefix == party ? known->epoch : 0;
}

void forget_all() { immortal<std::deque<KnowledgeNode>>().clear(); }

}  // namespace knowledge
}  // namespace kb
