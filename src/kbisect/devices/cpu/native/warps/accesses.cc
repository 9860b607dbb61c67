// A warp's loads, stores and atomics. Lanes whose addresses follow one another are checked as one range.
#include "checks/initialized.h"
#include "warps/worker.h"

#define KB_ALWAYS_INLINE inline __attribute__((always_inline))

namespace kb::warps {
namespace {

constexpr const char *kConflict = "two threads may race", *kOutside = "an access is out of bounds",
                     *kUnwritten = "it reads what nothing has written";
constexpr const char *kAskew = "an access is misaligned", *kEarly = "an asynchronous copy may not have ended";
constexpr u64 kParametersSize = 8 * kPage;

// Where the bytes are for the first lanes of a run.
struct Piece {
  u8* bytes;
  u32 count, stride;
};

struct Request {
  Worker& worker;
  Warp& warp;
  const Step& step;
  Access access;
};

__attribute__((noinline)) void find_variable(Port& port, u64 address, u64 length) {
  auto try_extent = [&](u64 base, Extent extent) {
    if (address >= base + extent.offset && address + length <= base + extent.offset + extent.size)
      port.start = base + extent.offset, port.size = extent.size;
  };
  port.size = 0;
  const Kernel& kernel = *the_grid.kernel;
  for (Extent each : kernel.shared_variables) try_extent(kSharedStart, each);
  try_extent(kSharedStart, {kernel.dynamic_shared_start, the_grid.dynamic_shared});
  for (Extent each : kernel.warp_form->local_variables) try_extent(kLocalStart, each);
  if (!port.size) give_up(kOutside);
}

KB_ALWAYS_INLINE void keep_in_variable(const Request& request, Run run, u32 size) {
  Port& port = request.worker.ports[request.step.port];
  u64 length = run.repeats ? size : size * run.count;
  if (KB_UNLIKELY(run.address < port.start || run.address + length > port.start + port.size))
    find_variable(port, run.address, length);
}

bool is_being_copied_to(const Worker& worker, u32 offset, u32 size) {
  const u8* words = worker.is_copied_to;
  return std::any_of(words + offset / 4, words + (offset + size + 3) / 4, [](u8 is_so) { return is_so; });
}

template <Use use>
KB_ALWAYS_INLINE Piece in_shared(const Request& request, Run run, u32 size) {
  Worker& worker = request.worker;
  keep_in_variable(request, run, size);
  u32 offset = run.address - kSharedStart;
  Outcome outcome = worker.shared_stamps.note<use, true>(worker.scratch, worker.shared_size, offset, size,
                                                         run, worker.moment);
  if (KB_UNLIKELY(outcome.conflicts || (use == Use::write && run.repeats))) give_up(kConflict);
  if (KB_UNLIKELY(outcome.is_fresh) && worker.checking) give_up(kUnwritten);
  if (KB_UNLIKELY(worker.copy_count) &&
      is_being_copied_to(worker, offset, run.repeats ? size : size * run.count))
    give_up(kEarly);
  return {worker.shared + offset, run.count, run.repeats ? 0 : size};
}

// Updates have no stamps here: they land last, so nothing else may touch their bytes.
template <Use use>
__attribute__((noinline)) void stamp_global(Worker& worker, Coverage& coverage, Run run, u32 size) {
  u32 offset = run.address % kTile;
  Outcome outcome =
      coverage.home->stamps.note<use, false>(worker.scratch, kTile, offset, size, run, worker.moment);
  if (outcome.conflicts) give_up(kConflict);
  if (!outcome.is_fresh || !worker.checking) return;
  auto& written = *reinterpret_cast<const ByteSet*>(initialized::bits_of(coverage.tile));
  coverage.reads_unwritten |= !written.has_all(offset, run.repeats ? size : size * run.count);
}

template <Use use>
KB_ALWAYS_INLINE Piece in_global(const Request& request, Run run, u32 size) {
  Worker& worker = request.worker;
  Port& port = worker.ports[request.step.port];
  u32 offset = run.address % kTile;
  if (KB_UNLIKELY(port.tile != run.address - offset)) {
    port.tile = run.address - offset;
    bool is_stamped = use != Use::update && worker.form->needs_stamps[request.access.site()];
    port.coverage = &worker.tiles.coverage(worker.scratch, port.tile, request.access, is_stamped);
  }
  if (KB_UNLIKELY(use == Use::write && run.repeats)) give_up(kConflict);
  if (!run.repeats && KB_UNLIKELY(offset + run.count * size > kTile)) run.count = (kTile - offset) / size;
  Coverage& coverage = *port.coverage;
  bool again = coverage.bytes.add(offset, run.repeats ? size : size * run.count);
  if (coverage.is_stamped)
    stamp_global<use == Use::read ? Use::read : Use::write>(worker, coverage, run, size);
  else if (use == Use::write)
    coverage.writes_twice |= again;
  return {reinterpret_cast<u8*>(run.address + KB_STORAGE), run.count, run.repeats ? 0 : size};
}

// All lanes have the same local addresses. What is unset there differs from the scalar executor's.
template <Use use>
Piece in_local(const Request& request, Run run, u32 size) {
  if (!run.repeats) run.count = 1;
  keep_in_variable(request, run, size);
  u32 offset = run.address - kLocalStart, lanes = -1u >> (32 - run.count) << run.lane, unset = 0;
  u32* writers = request.warp.local_writers + offset;
  for (u32 byte = 0; byte < size; byte++)
    if (use == Use::write)
      writers[byte] |= lanes;
    else
      unset |= lanes & ~writers[byte];
  if (unset) give_up(kUnwritten);
  u32 frame = request.worker.form->frame_size;
  return {request.warp.frames + run.lane * frame + offset, run.count, frame};
}

template <Use use>
__attribute__((noinline)) Piece elsewhere(const Request& request, Run run, u32 size) {
  if (use != Use::update && run.address - kLocalStart < request.worker.form->frame_size)
    return in_local<use>(request, run, size);
  if (use == Use::read && run.address - kParameters < kParametersSize)
    return {storage(run.address), run.repeats ? run.count : 1, 0};
  if (!is_shared(run.address)) give_up(kOutside);
  request.warp.furthest_access = std::max(request.warp.furthest_access, &request.step);
  return in_shared<use>(request, run, size);
}

template <Use use, class Address>
KB_ALWAYS_INLINE Piece piece_of(const Request& request, Run run) {
  u32 size = request.access.size();
  if (KB_UNLIKELY(run.address & (size - 1))) give_up(kAskew);
  if (sizeof(Address) == 8 && KB_UNLIKELY(run.address - kMappedStart >= kHeapEnd - kMappedStart))
    return elsewhere<use>(request, run, size);
  request.warp.furthest_access = std::max(request.warp.furthest_access, &request.step);
  return sizeof(Address) == 4 ? in_shared<use>(request, run, size) : in_global<use>(request, run, size);
}

template <class Address>
KB_ALWAYS_INLINE u64 generic(Address address, u64 offset) {
  return sizeof(Address) == 4 ? kSharedStart + static_cast<u32>(address + offset) : address + offset;
}

// Checks the access, and says for each lane where its bytes are. A piece is given with its first lane.
struct Pieces {
  u32 firsts;
  Piece of[32];
};

template <Use use, class Address>
void locate(const Request& request, const Address* addresses, u64 offset, u32 lanes, Pieces& pieces) {
  u32 size = request.access.size(), neighbours = lanes & lanes << 1;
  u32 joined = !neighbours || all_follow<Address>(addresses, size)
                   ? neighbours
                   : lanes_that_follow<Address>(addresses, size) & neighbours;
  bool repeats = false;
  if (joined != neighbours)
    if (u32 same = lanes_that_follow<Address>(addresses, 0) & neighbours;
        __builtin_popcount(same) > __builtin_popcount(joined))
      joined = same, repeats = true;
  pieces.firsts = lanes & ~joined;
  if (!joined)
    return each_bit(
        lanes, [&](u32 lane) __attribute__((always_inline)) {
          pieces.of[lane] =
              piece_of<use, Address>(request, {generic(addresses[lane], offset), lane, 1, false});
        });
  while (lanes) {
    u32 lane = __builtin_ctz(lanes), count = 1 + __builtin_ctzll(~(static_cast<u64>(joined) >> (lane + 1)));
    Run run{generic(addresses[lane], offset), lane, count, repeats && count > 1};
    pieces.of[lane] = piece_of<use, Address>(request, run);
    pieces.firsts |= 1u << lane;
    lanes &= -1ull << (lane + pieces.of[lane].count);
  }
}

template <Use use>
KB_ALWAYS_INLINE void locate(Worker& worker, Warp& warp, const Step& step, u32 address, u32 lanes,
                             Pieces& pieces) {
  Request request{worker, warp, step, step.access};
  if (step.is_shared)
    locate<use>(request, warp.operand<u32>(step, address), step.offset, lanes, pieces);
  else
    locate<use>(request, warp.operand<u64>(step, address), step.offset, lanes, pieces);
}

// Between memory and one register, which holds the element `at` bytes into each lane's access.
template <bool stores, class T>
KB_ALWAYS_INLINE void move(const Pieces& pieces, u32 at, T* lanes) {
  auto copy = [](T * held, u8 * bytes, u32 size) __attribute__((always_inline)) {
    stores ? memcpy(bytes, held, size) : memcpy(held, bytes, size);
  };
  each_bit(
      pieces.firsts, [&](u32 lane) __attribute__((always_inline)) {
        auto [bytes, count, stride] = pieces.of[lane];
        T* held = lanes + lane;
        bytes += at;
        if (count == 1) {
          copy(held, bytes, sizeof(T));
        } else if (stride == sizeof(T)) {
          count == 32   ? copy(held, bytes, 32 * sizeof(T))
          : count == 16 ? copy(held, bytes, 16 * sizeof(T))
                        : copy(held, bytes, count * sizeof(T));
        } else if (!stores && !stride) {
          T value;
          copy(&value, bytes, sizeof(T));
          for (; count >= 8; count -= 8, held += 8) std::fill_n(held, 8, value);
          std::fill_n(held, count, value);
        } else {
          for (u32 i = 0; i < count; i++) copy(held + i, bytes + i * stride, sizeof(T));
        }
      });
}

template <bool stores>
KB_ALWAYS_INLINE void move_elements(const Warp& warp, const Step& step, const Pieces& pieces) {
  for (u32 i = 0; i < step.count; i++) {
    if (step.width == 4)
      move<stores>(pieces, 4 * i, warp.operand<u32>(step, stores + i));
    else if (step.width == 8)
      move<stores>(pieces, 8 * i, warp.operand<u64>(step, stores + i));
    else if (step.width == 2)
      move<stores>(pieces, 2 * i, warp.operand<u16>(step, stores + i));
    else
      move<stores>(pieces, i, warp.operand<u8>(step, stores + i));
  }
}

template <class T>
u32 lanes_not_finite(const T* bits, T exponent) {
  return lanes_where(bits, [&](const T* some) { return (vector_at(some) & exponent) == exponent; });
}

template <class T>
void widen(const T* lanes, u64* wide) {
  std::copy_n(lanes, 32, wide);
}

// Where no thread writes shared memory, the lanes need not be told apart.
template <class T>
KB_ALWAYS_INLINE void gather(const u8* shared, const u32* offsets, T* __restrict lanes) {
#pragma GCC unroll 32
  for (u32 lane = 0; lane < 32; lane++) memcpy(lanes + lane, shared + offsets[lane], sizeof(T));
}

bool load_quietly(Worker& worker, Warp& warp, const Step& step) {
  const Port& port = worker.ports[step.port];
  u32 size = step.access.size(), start = port.start - kSharedStart, last = port.size - size;
  if (!port.size) return false;
  const u32* addresses = warp.operand<u32>(step, step.count);
  u32 offsets[32], shift = step.offset;
  u32 strays = lanes_where(addresses, [&](const u32* some) {
    Vector<u32> moved = vector_at(some) + shift;
    memcpy(offsets + (some - addresses), &moved, sizeof moved);
    return (moved - start > last) | ((moved & (size - 1)) != 0);
  });
  if (strays || (worker.checking && !worker.shared_stamps.are_written(offsets, size, worker.moment)))
    return false;
  for (u32 lane = 0; worker.copy_count && lane < 32; lane++)
    if (is_being_copied_to(worker, offsets[lane], size)) return false;
  for (u32 i = 0; i < step.count; i++) {
    const u8* element = worker.shared + i * step.width;
    step.width == 4   ? gather(element, offsets, warp.operand<u32>(step, i))
    : step.width == 8 ? gather(element, offsets, warp.operand<u64>(step, i))
    : step.width == 2 ? gather(element, offsets, warp.operand<u16>(step, i))
                      : gather(element, offsets, warp.operand<u8>(step, i));
  }
  warp.furthest_access = std::max(warp.furthest_access, &step);
  return true;
}

// Triton has several threads store one partial sum. That is not reported, and with equal bits no order
// matters.
void store_to_tile(Worker& worker, Warp& warp, const Step& step, u32 lanes) {
  Request request{worker, warp, step, step.access};
  u32 size = step.access.size();
  warp.furthest_access = std::max(warp.furthest_access, &step);
  each_bit(lanes, [&](u32 lane) {
    Run run{generic(warp.operand<u32>(step, 0)[lane], step.offset), lane, 1, false};
    if (run.address & (size - 1)) give_up(kAskew);
    keep_in_variable(request, run, size);
    u8 value[32];
    for (u32 i = 0; i < step.count; i++)
      memcpy(value + i * step.width, warp.operand<u8>(step, 1 + i) + lane * step.width, step.width);
    u32 offset = run.address - kSharedStart;
    auto [conflicts, has_rival] = worker.shared_stamps.note<Use::rewrite, true>(
        worker.scratch, worker.shared_size, offset, size, run, worker.moment);
    if (conflicts || (has_rival && memcmp(worker.shared + offset, value, size))) give_up(kConflict);
    memcpy(worker.shared + offset, value, size);
  });
}

template <class Visit>
void each_lane(const Pieces& pieces, Visit visit) {
  each_bit(pieces.firsts, [&](u32 first) {
    const Piece& piece = pieces.of[first];
    for (u32 i = 0; i < piece.count; i++) visit(first + i, piece.bytes + i * piece.stride);
  });
}

}  // namespace

void load(Worker& worker, Warp& warp, const Step& step, u32 lanes) {
  if (worker.only_reads_shared && step.is_shared && lanes == -1u && load_quietly(worker, warp, step)) return;
  Pieces pieces;
  locate<Use::read>(worker, warp, step, step.count, lanes, pieces);
  move_elements<false>(warp, step, pieces);
}

void store(Worker& worker, Warp& warp, const Step& step, u32 lanes) {
  for (u32 i = 1; step.holds_floats && worker.checking && i <= step.count; i++)
    if (lanes & (step.width == 4 ? lanes_not_finite(warp.operand<u32>(step, i), 0xffu << 23)
                                 : lanes_not_finite(warp.operand<u64>(step, i), u64{0x7ff} << 52)))
      give_up("it stores a NaN or an infinity");
  if (step.is_shared && the_grid.kernel->is_tiled) return store_to_tile(worker, warp, step, lanes);
  Pieces pieces;
  locate<Use::write>(worker, warp, step, 0, lanes, pieces);
  move_elements<true>(warp, step, pieces);
}

void update(Worker& worker, Warp& warp, const Step& step, u32 lanes) {
  Pieces pieces;
  locate<Use::update>(worker, warp, step, 0, lanes, pieces);
  u64 addresses[32], values[32];
  step.width == 4   ? widen(warp.operand<u32>(step, 1), values)
  : step.width == 8 ? widen(warp.operand<u64>(step, 1), values)
                    : widen(warp.operand<u16>(step, 1), values);
  u32 in_shared = 0;
  for (u32 lane = 0; lane < 32; lane++)
    addresses[lane] = step.is_shared ? generic(warp.operand<u32>(step, 0)[lane], step.offset)
                                     : generic(warp.operand<u64>(step, 0)[lane], step.offset);
  each_bit(step.is_shared ? 0 : lanes, [&](u32 lane) { in_shared |= is_shared(addresses[lane]) << lane; });
  if (step.is_shared) in_shared = lanes;
  if (in_shared) worker.shared_updates.add(step, in_shared, addresses, values);
  if (in_shared == lanes) return;
  if (step.access.kind() == KB_BLOCK_WRITE) give_up("an atomic in global memory is for one block");
  worker.global_updates.add(step, lanes & ~in_shared, addresses, values);
}

// Its accesses may be at any time from its start to its wait, so they are checked at both.
static void reach_both_ends(Worker& worker, Warp& warp, const Copy& copy, u8 (&bytes)[32][16],
                            Pieces& pieces) {
  const Step& step = *copy.step;
  u32 size = step.access.size();
  Request read{worker, warp, step, {KB_ACCESS(step.access.site(), size, KB_READ)}};
  locate<Use::read>(read, copy.from, 0, copy.lanes_with_data, pieces);
  each_lane(pieces, [&](u32 lane, const u8* from) { memcpy(bytes[lane], from, size); });
  locate<Use::write>({worker, warp, step, step.access}, copy.to, step.offset, copy.lanes, pieces);
}

static void mark_targets(Worker& worker, const Copy& copy, bool is_under_way) {
  worker.copy_count += is_under_way ? 1 : -1;
  each_bit(copy.lanes, [&](u32 lane) {
    u32 offset = copy.to[lane] + copy.step->offset;
    memset(worker.is_copied_to + offset / 4, is_under_way, copy.step->access.size() / 4);
  });
}

void start_copy(Worker& worker, Warp& warp, const Step& step, u32 lanes) {
  const u32* available = warp.operand<u32>(step, 2);
  u32 whole = lanes_where(available, [&](const u32* some) { return vector_at(some) >= step.access.size(); });
  if (lanes & ~whole & ~lanes_equal_to(available, 0u)) give_up("an asynchronous copy is cut short");
  Copy& copy = worker.copies[&warp - worker.warps].emplace_back();
  copy.step = &step, copy.group = warp.copy_group, copy.lanes = lanes, copy.lanes_with_data = lanes & whole;
  std::copy_n(warp.operand<u32>(step, 0), 32, copy.to);
  std::copy_n(warp.operand<u64>(step, 1), 32, copy.from);
  if (!worker.is_copied_to) worker.is_copied_to = worker.scratch.zeros<u8>(worker.shared_size / 4);
  Pieces targets;
  reach_both_ends(worker, warp, copy, copy.bytes, targets);
  mark_targets(worker, copy, true);
}

void finish_copies(Worker& worker, Warp& warp, u32 groups_left) {
  auto& copies = worker.copies[&warp - worker.warps];
  auto copy = copies.begin();
  for (; copy != copies.end() && warp.copy_group - copy->group > groups_left; ++copy) {
    u8 bytes[32][16] = {};
    Pieces targets;
    mark_targets(worker, *copy, false);
    reach_both_ends(worker, warp, *copy, bytes, targets);
    if (memcmp(bytes, copy->bytes, sizeof bytes)) give_up(kEarly);
    each_lane(targets, [&](u32 lane, u8* to) { memcpy(to, bytes[lane], copy->step->access.size()); });
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace kb::warps
