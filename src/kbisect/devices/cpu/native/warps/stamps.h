// Finds conflicts among the accesses of one worker. It may see one where the scalar executor sees none, but
// never the other way round.
//
// A worker runs one block at a time, and each warp in turn up to the next barrier. So one clock is enough,
// and the time of an access tells its block, its side of each barrier and its warp. A stamp is that time
// plus the lane. Each cell of memory has the stamp of its last write, and that of a read.
#pragma once
#include "warps/scratch.h"
#include "warps/vectors.h"

namespace kb::warps {

constexpr s32 kTick = 64, kSeveralLanes = 32, kAtomics = 33, kRivals = 34;

struct Moment {
  s32 block, barrier, turn;  // When these began.
  s32 synced, exchanged;  // The warp's accesses before the first are done, and its reads before the second.
  s32 now;
};

// Lanes that follow one another, with addresses that do so too or are all the same.
struct Run {
  u64 address;
  u32 lane, count;
  bool repeats;
};

// A rewrite is a write that may have rivals, as long as it leaves their bytes as they are.
enum class Use { read, write, update, rewrite };

struct Outcome {
  bool conflicts;
  bool is_fresh;  // Nothing in the launch has written some of it. Of a rewrite: it has a rival.
};

class Stamps {
 public:
  // `offset` counts from the start of the `extent` bytes that these stamps are for.
  template <Use use, bool is_shared>
  __attribute__((always_inline)) Outcome note(Scratch& scratch, u32 extent, u32 offset, u32 size, Run run,
                                              const Moment& moment) {
    if (KB_UNLIKELY(!writes_ || size < 1u << shift_)) refine(scratch, extent, __builtin_ctz(size));
    u32 parts_shift = __builtin_ctz(size) - shift_, cells = (run.repeats ? 1 : run.count) << parts_shift;
    s32 *writes = writes_ + (offset >> shift_), *reads = reads_ + (offset >> shift_);
    s32 first = use == Use::update ? kAtomics : run.repeats ? kSeveralLanes : run.lane;
    if (cells == 1) {
      bool conflicts = false, fresh = false;
      stamp<use, is_shared>(*writes, *reads, first, true, moment, conflicts, fresh);
      return {conflicts, fresh};
    }
    Vector<s32> conflicts = {}, fresh = {}, cell = vector_at(kCounting);
    for (u32 done = 0; done < cells; done += kCells, cell += kCells) {
      Vector<s32> write = vector_at(writes + done), read = vector_at(reads + done);
      stamp<use, is_shared>(write, read, first + (use == Use::update ? Vector<s32>{} : cell >> parts_shift),
                            cell < s32(cells), moment, conflicts, fresh);
      memcpy((use == Use::read ? reads : writes) + done, use == Use::read ? &read : &write, sizeof read);
    }
    return {bits_of(conflicts) != 0, bits_of(fresh) != 0};
  }

  // By the running block, at each of 32 offsets. If it is false, note() has to look.
  bool are_written(const u32* offsets, u32 size, const Moment& moment) const {
    if (!writes_ || size < 1u << shift_) return false;
    s32 missing = 0;
    for (u32 part = 0; part < size >> shift_; part++)
      for (u32 lane = 0; lane < 32; lane++)
        missing |= writes_[(offsets[lane] >> shift_) + part] - moment.block;
    return missing >= 0;
  }

  // Makes all that they hold an earlier block's, so that the clock can start again.
  void age(u32 extent) {
    for (u32 cell = 0; writes_ && cell < extent >> shift_; cell++)
      writes_[cell] = writes_[cell] != 0, reads_[cell] = reads_[cell] != 0;
  }

 private:
  static constexpr s32 kCells = kVectorBytes / 4, kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7};

  // These two work on one cell or on a vector of them. An earlier block had other shared memory.
  template <bool is_shared, class T>
  static __attribute__((always_inline)) auto is_ordered(T stamp, T lane, const Moment& moment, s32 done) {
    auto is_in_warp = (stamp >= moment.turn) & ((stamp < done) | ((stamp & (kTick - 1)) == lane));
    if constexpr (is_shared)
      return is_in_warp | (stamp < moment.barrier);
    else
      return is_in_warp | (stamp == 0) | ((stamp >= moment.block) & (stamp < moment.barrier));
  }

  // A stamp that is unordered with this access stays, since it is so with all that this one is.
  template <Use use, bool is_shared, class T, class Flag>
  static __attribute__((always_inline)) void stamp(T& write, T& read, T lane, Flag inside,
                                                   const Moment& moment, Flag& conflicts, Flag& fresh) {
    Flag after_write = is_ordered<is_shared>(write, lane, moment, moment.synced);
    Flag after_read = is_ordered<is_shared>(read, lane, moment, moment.exchanged);
    T now = moment.now + lane;
    if constexpr (use == Use::read || use == Use::update)
      fresh |= inside & (write < (is_shared ? moment.block : 1));
    if constexpr (use == Use::read) {
      conflicts |= inside & (after_write == 0);
      read = inside ? (after_read            ? now
                       : read >= moment.turn ? T{} + (moment.now + kSeveralLanes)
                                             : read)
                    : read;
    } else if constexpr (use == Use::write) {
      conflicts |= inside & ((after_write & after_read) == 0);
      write = inside ? now : write;
    } else if constexpr (use == Use::rewrite) {
      conflicts |= inside & ((after_read == 0) | ((after_write == 0) & ((write & (kTick - 1)) == kAtomics)));
      fresh |= inside & (after_write == 0);
      write = inside ? (after_write            ? now
                        : write >= moment.turn ? T{} + (moment.now + kRivals)
                                               : write)
                     : write;
    } else {
      conflicts |= inside & (((after_write | ((write & (kTick - 1)) == kAtomics)) & after_read) == 0);
      write = inside & after_write ? T{} + (moment.now + kAtomics) : write;
    }
  }

  // A cell is as large as the smallest access so far.
  __attribute__((noinline)) void refine(Scratch& scratch, u32 extent, u32 shift) {
    u32 cells = extent >> shift;
    for (s32** stamps : {&reads_, &writes_}) {
      s32* finer = scratch.zeros<s32>(cells + kCells);
      for (u32 cell = 0; *stamps && cell < cells; cell++) finer[cell] = (*stamps)[cell >> (shift_ - shift)];
      *stamps = finer;
    }
    shift_ = shift;
  }

  s32 *writes_ = nullptr, *reads_ = nullptr;
  u32 shift_ = 0;
};

}  // namespace kb::warps
