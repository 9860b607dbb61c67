// Holds the remembered call chains to backtrace(), on random paths through frames of fixed and varying sizes.
#include <alloca.h>
#include <execinfo.h>

#include <algorithm>
#include <cassert>
#include <csignal>
#include <random>

#include "core/call_chains.cc"

#define APART __attribute__((noipa))

std::mt19937 chance;
void descend(int depth);

APART void compare() {
  void* want[64];
  const std::vector<void*>& got = kb::call_chain();
  int count = backtrace(want, 64);
  assert(count < 60 && got.size() > size_t(count));
  assert(std::equal(want + 1, want + count, got.end() - (count - 1)));
}

template <int twin>
APART void plain(int depth) {
  descend(depth);
  asm volatile("");
}

// What earlier calls left on the stack stays in the room, and can look like a frame.
APART void roomy(int depth) {
  void* room = alloca(16 * (chance() % 8));
  descend(depth);
  asm volatile("" : : "r"(room));
}

APART void aligned(int depth) {
  alignas(64) char bytes[64];
  void* room = alloca(16 * (chance() % 2));
  descend(depth);
  asm volatile("" : : "r"(bytes), "r"(room));
}

void interrupted(int) { raise(SIGUSR1); }

APART void descend(int depth) {
  static void (*const ways[])(int) = {plain<0>, plain<1>, plain<2>, roomy, roomy, aligned};
  if (!depth)
    chance() % 100 ? compare() : interrupted(0);
  else
    ways[chance() % 6](depth - 1);
  asm volatile("");
}

int main() {
  signal(SIGUSR1, [](int) { compare(); });
  for (int i = 0; i < 300000; i++) descend(chance() % 4);
  assert(!kb::immortal<kb::chains::Known>().trails.empty());
}
