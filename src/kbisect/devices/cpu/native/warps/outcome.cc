// The end of an attempt: it is made known to the checkers, or it is undone.
#include <tuple>

#include "checks/footprint.h"
#include "checks/initialized.h"
#include "checks/lifetimes.h"
#include "warps/worker.h"

namespace kb::warps {
namespace {

void note_footprint(const Team& team) {
  std::map<std::tuple<u32, u32, u64>, Hull> hulls;
  for (const Worker* worker : team)
    for (auto [key, part] : worker->hulls) {
      Hull& hull = hulls[{Access{key.first}.site(), key.first, key.second}];
      hull = {std::min(hull.start, part.start), std::max(hull.end, part.end)};
    }
  const Work& work = *the_grid.work;
  for (auto [key, hull] : hulls) {
    Access access{std::get<1>(key)};
    lifetimes::use(
        *allocation_near(hull.start), work,
        {.work = work.id, .kernel = the_grid.kernel->id, .site = access.site(), .kind = access.kind()});
    footprint::add(hull.start, hull.end, access.writes());
    if (access.observes()) footprint::add(hull.start, hull.end, false);
  }
}

}  // namespace

void commit(const Team& team) {
  if (!the_grid.checking) return;
  note_footprint(team);
  size_t count = 0;
  for (const Worker* worker : team) count += worker->tiles.coverages();
  std::vector<summaries::Touch> touches;
  touches.reserve(count);
  for (const Worker* worker : team)
    worker->tiles.each([&](const Tile& tile) {
      for (const Coverage* each = tile.coverages; each; each = each->next) {
        touches.push_back(*each);
        if (each->access.writes())
          *reinterpret_cast<ByteSet*>(initialized::bits_of(tile.address)) |= each->bytes;
      }
    });
  summaries::add(*the_grid.work, std::move(touches));
}

// Only the bytes that it wrote: the host may be at work on others of the same tile.
void roll_back(const Team& team) {
  for (const Worker* worker : team)
    worker->tiles.each([&](const Tile& tile) {
      if (!tile.before) return;
      const Tile* first = &tile;
      for (const Worker* other : team)
        if (const Tile* theirs = other->tiles.find(tile.address); theirs && theirs->before)
          if (theirs->ticket < first->ticket) first = theirs;
      ByteSet written = {};
      for (const Coverage* each = tile.coverages; each; each = each->next)
        if (each->access.writes()) written |= each->bytes;
      u8* bytes = storage(tile.address);
      written.each_quad([&](u64 at, u32 members) {
        each_bit(members, [&](u32 byte) { bytes[at + byte] = first->before[at + byte]; });
      });
    });
}

}  // namespace kb::warps
