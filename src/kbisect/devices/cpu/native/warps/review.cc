// After the blocks have run: is there anything in what a worker touched that the scalar executor would
// report?
#include "checks/initialized.h"
#include "warps/worker.h"

namespace kb::warps {
namespace {

bool is_update(const Coverage& coverage) { return coverage.access.observes(); }

struct Uses {
  explicit Uses(const Tile& tile) {
    for (const Coverage* each = tile.coverages; each; each = each->next) {
      ByteSet& kind = is_update(*each) ? updated : plain;
      if (!is_update(*each)) shared |= plain & each->bytes;
      if (!is_update(*each) && each->access.writes()) written |= each->bytes;
      kind |= each->bytes;
    }
  }
  ByteSet plain = {}, written = {}, updated = {};
  ByteSet shared = {};  // By several instructions.
};

// Only stamps can tell whether two instructions that share a byte are in order.
bool lacks_stamps(const Tile& tile, const Uses& uses, Form& form) {
  ByteSet contested = uses.shared & uses.written;
  bool lacks = false;
  for (const Coverage* each = tile.coverages; each; each = each->next)
    if (!each->is_stamped && (each->writes_twice || each->bytes.meets(contested))) {
      __atomic_store_n(&form.needs_stamps[each->access.site()], 1, __ATOMIC_RELAXED);
      lacks = true;
    }
  return lacks;
}

void keep_apart(const Uses& ours, const Uses& theirs) {
  if (ours.written.meets(theirs.plain) || ours.updated.meets(theirs.plain)) give_up("two blocks may race");
}

void check(Worker& worker, const Coverage& coverage, const Allocation*& allocation) {
  auto [first, end] = coverage.bytes.hull();
  if (!allocation || !allocation->holds(coverage.tile + first, end - first))
    allocation = allocation_holding(coverage.tile + first, end - first);
  if (!allocation || !can_reach(the_grid.work->device, *allocation)) give_up("an access is out of bounds");
  auto& written = *reinterpret_cast<const ByteSet*>(initialized::bits_of(coverage.tile));
  bool reads = !coverage.access.writes() || is_update(coverage);
  bool reads_unwritten =
      coverage.is_stamped ? coverage.reads_unwritten : reads && !coverage.bytes.lies_in(written);
  // The host writes mapped memory unseen.
  if (reads_unwritten && !is_mapped(coverage.tile)) give_up("it reads what nothing has written");
  if (summaries::has_rival(*the_grid.work, coverage)) give_up("it may race with another stream");
  Hull& hull = worker.hulls[{coverage.access.bits, allocation->address}];
  hull = {std::min(hull.start, coverage.tile + first), std::max(hull.end, coverage.tile + end)};
}

}  // namespace

bool lacks_stamps(Worker& worker, const Team& team, Form& form) {
  bool lacks = false;
  worker.tiles.each([&](const Tile& tile) {
    if (!tile.before) return;
    Uses ours(tile);
    if (ours.updated.meets(ours.plain)) give_up("atomics share their bytes with other accesses");
    lacks |= lacks_stamps(tile, ours, form);
    for (const Worker* other : team)
      if (const Tile* theirs = other == &worker ? nullptr : other->tiles.find(tile.address))
        keep_apart(ours, Uses(*theirs));
  });
  if (lacks || !worker.checking) return lacks;
  const Allocation* allocation = nullptr;
  worker.tiles.each([&](const Tile& tile) {
    for (const Coverage* each = tile.coverages; each; each = each->next) check(worker, *each, allocation);
  });
  return false;
}

}  // namespace kb::warps
