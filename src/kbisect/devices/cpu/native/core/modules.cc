#include "core/modules.h"

#include <dlfcn.h>

#include <cstring>

#include "checks/initialized.h"
#include "core/memory.h"

namespace kb {
namespace {

std::vector<Module*>& loaded_modules() { return immortal<std::vector<Module*>>(); }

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

Module& Module::on(int device) {
  if (!device) return *this;
  if (!second_) {
    second_ = new Module(fatbins_);
    second_->names_ = names_, second_->device_ = device, second_->first_ = this;
  }
  return *second_;
}

void Module::load() {
  if (id_) return;
  for (const void* fatbin : fatbins_) image_ += fatbin_bytes(fatbin);
  messages::Module module =
      ask(messages::LoadModule{.program = program_invocation_short_name, .names = names_}, image_);
  image_ = {};
  id_ = module.id;
  for (messages::Variable& variable : module.variables) {
    bool is_shared = variable.managed && first_;
    if (is_shared) first_->load();
    u64 address =
        is_shared ? first_->variables_[variables_.size()].address
                  : allocate(variable.size, variable.managed ? Memory::managed : Memory::device, 0, device_);
    if (!address) refuse("the program's device variables do not fit the CPU device");
    keep_after_reset(address);
    variables_.push_back({std::move(variable), address});
  }
  for (const messages::Pointer& pointer : module.pointers) {
    char* place = variables_[pointer.holder].initial.data() + pointer.offset;
    u64 address;
    memcpy(&address, place, 8);
    address += variables_[pointer.target].address;
    memcpy(place, &address, 8);
  }
  loaded_modules().push_back(this);
  reset();
}

void Module::reset() {
  for (const Variable& variable : variables_) {
    if (variable.managed && first_) continue;
    memset(storage(variable.address), 0, variable.size);
    memcpy(storage(variable.address), variable.initial.data(), variable.initial.size());
    initialized::mark(variable.address, variable.size);
  }
}

void reset_variables(int device) {
  for (Module* module : loaded_modules())
    if (module->device() == device) module->reset();
}

const ScalarForm& Kernel::scalar_form(bool seeks_wraps) const {
  ScalarForm& scalar = scalar_forms[seeks_wraps];
  if (scalar.entry || scalar.sweep) return scalar;
  void* library = dlopen(
      ask(messages::CompileScalarForm{.kernel = id, .seeks_wraps = seeks_wraps}).library.c_str(), RTLD_NOW);
  if (!library) refuse(dlerror());
  scalar.entry = reinterpret_cast<decltype(scalar.entry)>(dlsym(library, "kb_kernel"));
  scalar.sweep = reinterpret_cast<decltype(scalar.sweep)>(dlsym(library, "kb_sweep"));
  scalar.saved_words = scalar.sweep ? *static_cast<const u32*>(dlsym(library, "kb_saved_words")) : 0;
  return scalar;
}

Kernel* Module::kernel(const std::string& name) {
  if (auto known = kernels_.find(name); known != kernels_.end()) return &known->second;
  load();
  auto found = ask(messages::FindKernel{.module = *id_, .name = name}).kernel;
  if (!found) return nullptr;
  Kernel& kernel = kernels_[name];
  static_cast<messages::Kernel&>(kernel) = std::move(*found);
  kernel.name = name;
  kernel.module = this;
  if (kernel.static_shared > 48 << 10) refuse(name + " declares more than CUDA's 48 KB of shared memory");
  kernel.max_dynamic_shared = (48 << 10) - kernel.static_shared;
  for (u64 number : kernel.variable_numbers) kernel.variables.push_back(variables_[number].address);
  return &kernel;
}

const Variable* Module::variable(const std::string& name) {
  load();
  auto number = ask(messages::FindVariable{.module = *id_, .name = name}).number;
  return number ? &variables_[*number] : nullptr;
}

}  // namespace kb
