#include "warps/form.h"

#include <dlfcn.h>

#include <algorithm>

namespace kb::warps {
namespace {

Action action_named(const std::string& name) {
  const char* names[] = {"compute",  "load",     "store", "update",  "copy", "commit", "await",
                         "converge", "exchange", "sync",  "barrier", "jump", "exit",   "give_up"};
  return static_cast<Action>(std::find(names, std::end(names), name) - names);
}

void* load(const messages::Routine& routine) {
  void*& library = immortal<std::map<std::string, void*>>()[routine.library];
  if (!library) library = dlopen(routine.library.c_str(), RTLD_NOW);
  void* function = library ? dlsym(library, routine.name.c_str()) : nullptr;
  if (!function) refuse(dlerror());
  return function;
}

}  // namespace

Form::Form(const Kernel& kernel) : source(*kernel.warp_form), needs_stamps(kernel.sites + 1) {
  for (const messages::Routine& routine : source.routines) routines.push_back(load(routine));
  steps.reserve(source.steps.size());
  auto step_of = [&](const messages::WarpStep& given) {
    Step step{};
    step.action = action_named(given.action);
    step.is_negated = given.is_negated;
    step.keeps_lanes = !given.kept.empty();
    step.only_reads_follow = given.only_reads_follow;
    step.guard = given.guard;
    step.fuel = given.fuel;
    step.operands = given.operands.data();
    step.source = &given;
    if (step.action == Action::compute) step.routine = reinterpret_cast<Routine>(routines[*given.routine]);
    if (step.action == Action::update) step.update = *given.routine, has_updates = true;
    if (step.action == Action::barrier) step.count = !given.operands.empty();
    if (step.action == Action::jump) step.target = steps.data() + given.target;
    if (const auto& access = given.access) {
      step.is_shared = access->is_shared;
      step.holds_floats = access->holds_floats;
      step.width = access->width;
      step.count = access->count;
      step.port = ports++;
      step.access = {KB_ACCESS(access->site, access->width * access->count, access->kind)};
      step.offset = access->offset;
    }
    return step;
  };
  for (const messages::WarpStep& given : source.prologue) prologue.push_back(step_of(given));
  for (const messages::WarpStep& given : source.steps) steps.push_back(step_of(given));
  for (Extent variable : source.local_variables) frame_size = round_up(variable.offset + variable.size, 64);
}

}  // namespace kb::warps
