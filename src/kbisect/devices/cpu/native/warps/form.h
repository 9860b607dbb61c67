// A kernel as steps that a whole warp takes. lanes/ir.py says what each does.
#pragma once
#include <vector>

#include "executor/grid.h"

namespace kb::warps {

enum class Action : u8 {
  compute,
  load,
  store,
  update,
  copy,
  commit,
  await,
  converge,
  exchange,
  sync,
  barrier,
  jump,
  exit,
  give_up
};

// These return something other than zero if the launch must be given up.
using Routine = u32 (*)(const kb_warp* warp, const u32* operands, u32 active);
using UpdateRoutine = u32 (*)(void* place, u64 value);

struct Step {
  Action action;
  bool is_negated, keeps_lanes, is_shared, holds_floats, only_reads_follow;
  u8 width, count;        // Of the elements of an access. A barrier has one if it counts votes.
  u32 guard, fuel, port;  // Each access has a port, a number of its own.
  Access access;
  const u32* operands;
  union {
    Routine routine;
    u32 update;  // The number of its routine.
    const Step* target;
  };
  u64 offset;
  const messages::WarpStep* source;
};

struct Form {
  explicit Form(const Kernel& kernel);
  const messages::WarpForm& source;
  UpdateRoutine update(u32 number) const { return reinterpret_cast<UpdateRoutine>(routines[number]); }
  std::vector<void*> routines;
  std::vector<Step> prologue, steps;
  u32 ports = 0, frame_size = 0;
  bool has_updates = false;

  // What earlier launches have taught.
  std::vector<u8> needs_stamps;  // By site.
  u64 nanoseconds_a_thread = 0;  // In 1024ths.
};

}  // namespace kb::warps
