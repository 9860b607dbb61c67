// One core's share of a launch that runs as warps.
#pragma once
#include <atomic>

#include "warps/form.h"
#include "warps/tiles.h"
#include "warps/updates.h"

namespace kb::warps {

// A cp.async, which lands when it is waited for.
struct Copy {
  const Step* step;
  u32 group, lanes, lanes_with_data;
  u64 before_the_first, from[32];
  u32 to[32];
  u8 bytes[32][16];  // As they were at its start.
};

struct Warp : kb_warp {
  const Step* at;
  const Step* furthest_access;  // In this turn.
  u32 lanes, live, copy_group;
  s64 fuel;
  u8* frames;          // The local memory of each lane.
  u32* local_writers;  // For each byte of a frame, the lanes that have written theirs.

  template <class T>
  T* operand(const Step& step, u32 number) const {
    return reinterpret_cast<T*>(registers + step.operands[number]);
  }
};

// Where an instruction went last.
struct Port {
  u64 start, size;  // A shared or local variable.
  u64 tile;
  Coverage* coverage;
};

struct Hull {
  u64 start = -1, end = 0;
};

struct alignas(128) Worker {
  Scratch scratch;
  Tiles tiles;
  const Form* form;
  bool is_ready, checking;
  Moment moment;
  kb_block block;
  Warp* warps;
  u32 warp_count;
  Port* ports;
  u8* shared;
  u32 shared_size;
  Stamps shared_stamps;
  bool only_reads_shared;                  // Until the next barrier.
  const Step* furthest_access_of_leavers;  // Since the last barrier.
  std::vector<Copy> copies[32];            // By warp.
  u32 copy_count;
  u8* is_copied_to;  // For each word of shared memory.
  Updates shared_updates, global_updates;
  std::map<std::pair<u32, u64>, Hull> hulls;  // By access and allocation.
};

// blocks.cc
void prepare(Worker& worker);
void run_block(Worker& worker, u64 id);

// turns.cc: runs a warp until it is at a barrier or has ended.
void take_turn(Worker& worker, Warp& warp);

// accesses.cc
void load(Worker& worker, Warp& warp, const Step& step, u32 lanes);
void store(Worker& worker, Warp& warp, const Step& step, u32 lanes);
void update(Worker& worker, Warp& warp, const Step& step, u32 lanes);
void start_copy(Worker& worker, Warp& warp, const Step& step, u32 lanes);
void finish_copies(Worker& worker, Warp& warp, u32 groups_left);

// review.cc, of the workers that have run blocks.
using Team = std::vector<Worker*>;
bool lacks_stamps(Worker& worker, const Team& team, Form& form);  // Gives up on any conflict or finding.

// outcome.cc
void commit(const Team& team);
void roll_back(const Team& team);

}  // namespace kb::warps
