// Holds the runtime's clocks to plain vectors, through random ticks, copies, joins and comparisons.
#include <cassert>
#include <random>
#include <vector>

#include "core/clock.cc"

int main() {
  std::mt19937 chance;
  for (u32 streams : {1, 4, 5, 17, 300}) {
    std::vector<kb::Clock> clocks(8);
    std::vector<std::vector<u64>> plain(8, std::vector<u64>(streams));
    for (u32 step = 0; step < 4000; step++) {
      u32 a = chance() % 8, b = chance() % 8, stream = chance() % (1 + step * streams / 4000),
          action = chance() % 16;
      if (action == 0) {
        clocks[a] = {}, plain[a].assign(streams, 0);
      } else if (action == 1) {
        clocks[a] = clocks[b], plain[a] = plain[b];
      } else if (action < 6) {
        clocks[a].join(clocks[b]);
        for (u32 each = 0; each < streams; each++) plain[a][each] = std::max(plain[a][each], plain[b][each]);
      } else {
        clocks[a].tick(stream), plain[a][stream]++;
      }
      std::vector<u32> got, want;
      clocks[a].each_ahead_of(clocks[b], [&](u32 each) { return got.push_back(each), true; });
      for (u32 each = streams; each--;) {
        assert(clocks[a][each] == plain[a][each]);
        if (plain[a][each] > plain[b][each]) want.push_back(each);
      }
      assert(got == want && !clocks[a][streams] && !clocks[a][-1u]);
      assert(clocks[a].each_ahead_of(clocks[b], [](u32) { return false; }) == want.empty());
    }
  }
}
