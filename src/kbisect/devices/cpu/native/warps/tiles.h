// What one worker has touched of global memory, and what was there before.
#pragma once
#include "checks/summaries.h"
#include "warps/stamps.h"

namespace kb::warps {

struct Tile;

// Most instructions touch bytes that no other writes, and then this set is all that is kept of them.
struct Coverage : summaries::Touch {
  Coverage* next;
  Tile* home;
  bool is_stamped;
  bool writes_twice;     // Of one that has no stamps.
  bool reads_unwritten;  // Of one that has.
};

struct Tile {
  u64 address;
  Tile* next;
  Coverage* coverages;
  u8* before;  // Null unless it is written.
  u64 ticket;  // Of all workers' copies, that with the lowest was made before any write.
  Stamps stamps;
};

class Tiles {
 public:
  Coverage& coverage(Scratch& scratch, u64 address, Access access, bool is_stamped);
  const Tile* find(u64 address) const { return entry(address); }
  template <class Visit>
  void each(Visit visit) const {
    for (Tile* tile = newest_; tile; tile = tile->next) visit(*tile);
  }
  size_t coverages() const { return coverages_; }
  void clear();
  void trim();

 private:
  static constexpr u64 kTableSize = KB_ARENA_SIZE / kTile * sizeof(Tile*);
  Tile*& entry(u64 address) const { return table_[(address - KB_ARENA) / kTile]; }
  Tile** table_ = static_cast<Tile**>(reserve(kTableSize));
  Tile* newest_ = nullptr;
  size_t coverages_ = 0;
};

}  // namespace kb::warps
