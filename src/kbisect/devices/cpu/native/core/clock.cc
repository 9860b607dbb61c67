#include "core/clock.h"

#include <algorithm>
#include <array>

namespace kb {

struct Clock::Node {
  static constexpr u32 kDigitBits = 2, kFan = 1 << kDigitBits;
  static inline u64 made = 0;
  using Children = std::array<std::shared_ptr<const Node>, kFan>;

  u32 height;  // A leaf has none, and counts the ticks of one stream.
  u64 ticks;
  Children children;
  u64 serial = ++made;
  mutable std::array<u64, 4> covered = {};  // The serials of some trees that are nowhere ahead of this one.
};

namespace clocks {
namespace {

using Node = Clock::Node;
using Tree = std::shared_ptr<const Node>;

// A lower tree stands for a higher one that has it at its left edge.
const Tree& child(const Tree& tree, u32 height, u32 digit) {
  static const Tree kNone;
  return tree && tree->height == height ? tree->children[digit] : digit ? kNone : tree;
}

u32 digit_of(u64 stream, u32 height) { return (stream >> (height - 1) * Node::kDigitBits) % Node::kFan; }
bool has_room(u32 height, u64 stream) { return !(stream >> height * Node::kDigitBits); }

bool is_known_to_cover(const Tree& tree, const Tree& other) {
  return !other || tree == other ||
         (tree && std::count(tree->covered.begin(), tree->covered.end(), other->serial));
}

const Tree& covering(const Tree& tree, const Tree& other) {
  std::copy_backward(tree->covered.begin(), tree->covered.end() - 1, tree->covered.end());
  tree->covered[0] = other->serial;
  return tree;
}

Tree ticked(const Tree& tree, u32 height, u32 stream) {
  if (!height) return std::make_shared<Node>(Node{0, tree ? tree->ticks + 1 : 1, {}});
  Node::Children children;
  for (u32 digit = 0; digit < Node::kFan; digit++) children[digit] = child(tree, height, digit);
  Tree& own = children[digit_of(stream, height)];
  own = ticked(own, height - 1, stream);
  return std::make_shared<Node>(Node{height, 0, std::move(children)});
}

Tree joined(const Tree& a, const Tree& b) {
  if (is_known_to_cover(a, b)) return a;
  if (is_known_to_cover(b, a)) return b;
  u32 height = std::max(a->height, b->height);
  if (!height) return a->ticks > b->ticks ? a : b;
  Node::Children children;
  for (u32 digit = 0; digit < Node::kFan; digit++)
    children[digit] = joined(child(a, height, digit), child(b, height, digit));
  if (a->height == height && children == a->children) return covering(a, b);
  if (b->height == height && children == b->children) return covering(b, a);
  return std::make_shared<Node>(Node{height, 0, std::move(children), ++Node::made, {a->serial, b->serial}});
}

// `count` gains one for each stream that is visited.
bool each_ahead(const Tree& a, const Tree& b, u32 first, u64& count, const std::function<bool(u32)>& visit) {
  if (is_known_to_cover(b, a)) return true;
  u32 height = std::max(a->height, b ? b->height : 0);
  if (!height) return (b && a->ticks <= b->ticks) || (count++, visit(first));
  u64 before = count;
  for (u32 digit = Node::kFan; digit--;)
    if (!each_ahead(child(a, height, digit), child(b, height, digit),
                    first | digit << (height - 1) * Node::kDigitBits, count, visit))
      return false;
  if (count == before) covering(b, a);
  return true;
}

}  // namespace
}  // namespace clocks

u64 Clock::operator[](u32 stream) const {
  u64 rest = stream;
  for (const Node* node = root_.get(); node && clocks::has_room(node->height, rest);) {
    if (!node->height) return node->ticks;
    u32 shift = (node->height - 1) * Node::kDigitBits;
    node = node->children[rest >> shift].get();
    rest &= (1ull << shift) - 1;
  }
  return 0;
}

void Clock::tick(u32 stream) {
  u32 height = root_ ? root_->height : 0;
  while (!clocks::has_room(height, stream)) height++;
  root_ = clocks::ticked(root_, height, stream);
}

void Clock::join(const Clock& other) { root_ = clocks::joined(root_, other.root_); }

bool Clock::each_ahead_of(const Clock& other, const std::function<bool(u32)>& visit) const {
  u64 count = 0;
  return clocks::each_ahead(root_, other.root_, 0, count, visit);
}

}  // namespace kb
