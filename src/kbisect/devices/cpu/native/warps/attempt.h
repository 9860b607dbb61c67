// Runs a launch optimistically: each warp in lock-step, and the blocks on all cores. That could hide a race,
// so the attempt stands only if no two threads conflict and there is nothing to report. Its result is then
// that of the scalar executor under any schedule.
#pragma once

namespace kb::warps {

// Of the launch in the_grid. If it is false, memory is as it was.
bool attempt();

}  // namespace kb::warps
