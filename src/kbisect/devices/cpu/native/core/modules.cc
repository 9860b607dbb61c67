#include "core/modules.h"

#include <dlfcn.h>

#include <cstring>

#include "checks/initialized.h"
#include "core/memory.h"

namespace kb {
namespace {

std::vector<Module*>& loaded_modules() { return immortal<std::vector<Module*>>(); }

std::vector<Extent> reply_extents() {
  std::vector<Extent> extents(reply_number());
  for (Extent& extent : extents) extent = {reply_number(), reply_number()};
  return extents;
}

}  // namespace

std::string_view fatbin_bytes(const void* header) {
  struct Header {
    u32 magic;
    u16 version, header_size;
    u64 size;
  } fields;
  memcpy(&fields, header, sizeof fields);
  return {static_cast<const char*>(header), fields.header_size + fields.size};
}

void Module::load() {
  if (id_) return;
  for (const void* fatbin : fatbins_) image_ += fatbin_bytes(fatbin);
  send_request(
      Json().set("request", "module").set("program", program_invocation_short_name).set("names", names_),
      image_);
  image_ = {};
  id_ = reply_number();
  variables_.resize(reply_number());
  for (Variable& variable : variables_) {
    variable.size = reply_number();
    bool managed = reply_number();
    variable.initial = reply_bytes();
    variable.address = allocate(variable.size, managed ? Memory::managed : Memory::device, 0);
    if (!variable.address) refuse("the program's device variables do not fit the CPU device");
    keep_after_reset(variable.address);
  }
  for (u64 pointers = reply_number(); pointers--;) {
    char* place = variables_[reply_number()].initial.data();
    place += reply_number();
    u64 address;
    memcpy(&address, place, 8);
    address += variables_[reply_number()].address;
    memcpy(place, &address, 8);
  }
  loaded_modules().push_back(this);
  reset();
}

void Module::reset() {
  for (const Variable& variable : variables_) {
    memset(storage(variable.address), 0, variable.size);
    memcpy(storage(variable.address), variable.initial.data(), variable.initial.size());
    initialized::mark(variable.address, variable.size);
  }
}

void reset_variables() {
  for (Module* module : loaded_modules()) module->reset();
}

Kernel* Module::kernel(const std::string& name) {
  if (auto known = kernels_.find(name); known != kernels_.end()) return &known->second;
  load();
  send_request(Json().set("request", "kernel").set("module", *id_).set("name", name));
  std::string path = reply_text();
  if (path.empty()) return nullptr;
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) refuse(dlerror());
  Kernel& kernel = kernels_[name];
  kernel.entry = reinterpret_cast<void (*)(kb_thread*)>(dlsym(library, "kb_kernel"));
  kernel.sweep = reinterpret_cast<decltype(kernel.sweep)>(dlsym(library, "kb_sweep"));
  kernel.saved_words = kernel.sweep ? *static_cast<const u32*>(dlsym(library, "kb_saved_words")) : 0;
  kernel.schedule = reply_text();
  for (u32* field :
       {&kernel.id, &kernel.sites, &kernel.dynamic_shared_start, &kernel.static_shared, &kernel.local_size,
        &kernel.max_threads, &kernel.architecture, &kernel.float_control, &kernel.is_watched})
    *field = reply_number();
  if (kernel.static_shared > 48 << 10) refuse(name + " declares more than CUDA's 48 KB of shared memory");
  kernel.max_dynamic_shared = (48 << 10) - kernel.static_shared;
  kernel.parameters = reply_extents();
  kernel.shared_variables = reply_extents();
  kernel.variables.resize(reply_number());
  for (u64& address : kernel.variables) address = variables_[reply_number()].address;
  return &kernel;
}

const Variable* Module::variable(const std::string& name) {
  load();
  send_request(Json().set("request", "variable").set("module", *id_).set("name", name));
  u64 index = reply_number();
  return index < variables_.size() ? &variables_[index] : nullptr;
}

}  // namespace kb
