// The program's kernels and variables, translated by kbisect when they are first used.
#pragma once
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/devices.h"

namespace kb {

using messages::Extent;

constexpr u32 kReservedShared = 1024;  // Zeros, in which cooperative groups keep their wide tiles' barriers.

class Module;

// A kernel as C for one thread.
struct ScalarForm {
  void (*entry)(kb_thread*);
  // In place of `entry` if the kernel is resumable. Returns how many threads it ran.
  u32 (*sweep)(kb_thread* first, u64 stride, u64* saved, u32 count, u32* outcomes);
  u32 saved_words;
};

struct Kernel : messages::Kernel {
  const ScalarForm& scalar_form(bool seeks_wraps) const;  // It is compiled only then.
  mutable ScalarForm scalar_forms[2] = {};
  std::string name;
  std::vector<u64> variables;
  u32 max_dynamic_shared;
  Module* module;
  const void* handle = nullptr;  // By which the program knows it, if it is not this.
  bool allows_large_clusters = false;
  int carveout = -1;  // Only a hint, which can be read back.
};

struct Variable : messages::Variable {
  u64 address;
};

class Module {
 public:
  explicit Module(std::string image) : image_(std::move(image)), device_(current_device()) {}
  explicit Module(std::vector<const void*> fatbins) : fatbins_(std::move(fatbins)) {}
  void declare(const std::string& name) { names_.push_back(name); }
  void note_kernel() {
    if (!std::exchange(has_kernels_, true)) note_kernels_in(fatbins_[0]);
  }
  Module& on(int device);  // One that nvcc's code has registered is on each.
  Kernel* kernel(const std::string& name);
  const Variable* variable(const std::string& name);
  void reset();
  int device() const { return device_; }

 private:
  void load();
  std::vector<const void*> fatbins_;
  std::string image_;
  int device_ = 0;
  bool has_kernels_ = false;
  Module *first_ = nullptr, *second_ = nullptr;  // The same on the other device.
  std::vector<std::string> names_;
  std::optional<u64> id_;
  std::vector<Variable> variables_;
  std::map<std::string, Kernel> kernels_;
};

std::string_view fatbin_bytes(const void* header);
void reset_variables(int device);

}  // namespace kb
