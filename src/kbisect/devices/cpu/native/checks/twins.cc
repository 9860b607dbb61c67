#include "checks/twins.h"

namespace kb::twins {

static u64 key(u32 writer, u32 reading_site, u64 word) {
  return (word - KB_ARENA) / 4 << 26 | writer << 16 | reading_site;
}

void note(Thread& t, u64 address, Access access) {
  constexpr u32 kRemembered = 32;  // A thread that has twins has few elements.
  if (!(access.kind() & 1)) {
    if (t.loads.size() == kRemembered) t.loads.erase(t.loads.begin(), t.loads.begin() + kRemembered / 2);
    return t.loads.push_back({address, access.size(), access.site()});
  }
  for (const Load& load : t.loads) {
    u64 start = std::max(address, load.address),
        end = std::min(address + access.size(), load.address + load.size);
    for (u64 word = start & ~3ull; start < end && word < end; word += 4)
      t.home().updates.insert(key(t.index, load.site, word));
  }
}

bool are(const Block& block, u32 writer, u32 reading_site, u64 word) {
  return block.updates.count(key(writer, reading_site, word));
}

}  // namespace kb::twins
