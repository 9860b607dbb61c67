#include "warps/tiles.h"

#include <atomic>

namespace kb::warps {

Coverage& Tiles::coverage(Scratch& scratch, u64 address, Access access, bool is_stamped) {
  alignas(64) static std::atomic<u64> tickets;
  Tile*& tile = entry(address);
  if (!tile) tile = newest_ = new (scratch.take<Tile>()) Tile{address, newest_, nullptr, nullptr, 0, {}};
  for (Coverage* known = tile->coverages; known; known = known->next)
    if (known->access.bits == access.bits) return *known;
  if (access.writes() && !tile->before) {
    tile->before = static_cast<u8*>(memcpy(scratch.take<u8>(kTile), storage(address), kTile));
    tile->ticket = tickets++;
  }
  coverages_++;
  tile->coverages = new (scratch.take<Coverage>())
      Coverage{{address, access, {}}, tile->coverages, tile, is_stamped, false, false};
  return *tile->coverages;
}

void Tiles::clear() {
  each([&](const Tile& tile) { entry(tile.address) = nullptr; });
  newest_ = nullptr, coverages_ = 0;
}

void Tiles::trim() { madvise(table_, kTableSize, MADV_DONTNEED); }

}  // namespace kb::warps
