// Sends the callers of a function to a wrapper, which can still call the function.
#pragma once
#include <initializer_list>

#include "../../native/static_runtime.h"

namespace kb {

// Set on the way into a wrapper: each library may have its own copy of the wrapped function.
[[gnu::tls_model("initial-exec")]] inline thread_local void* detoured_function;

// Zero unless it is one of the instructions that begin a function and mean the same at any address.
inline int movable_length(const uint8_t* code) {
  int prefix = (code[0] & 0xf0) == 0x40;
  uint8_t opcode = code[prefix];
  bool on_registers = code[prefix + 1] >= 0xc0;
  if (!memcmp(code, "\xf3\x0f\x1e\xfa", 4)) return 4;                            // endbr64
  if ((opcode & 0xf0) == 0x50) return prefix + 1;                                // push, pop
  if ((opcode & 0xf8) == 0xb8) return prefix + (prefix && code[0] & 8 ? 9 : 5);  // mov of a constant
  if (on_registers && (opcode == 0x89 || opcode == 0x8b)) return prefix + 2;     // mov
  if (on_registers && opcode == 0x83) return prefix + 3;                         // arithmetic
  return on_registers && opcode == 0x81 ? prefix + 6 : 0;
}

// A five-byte jump reaches two gigabytes.
inline uint8_t* page_near(const uint8_t* code) {
  constexpr intptr_t kStep = 1 << 20;
  for (intptr_t distance = kStep; distance < 1024 * kStep; distance += kStep)
    for (intptr_t offset : {-distance, distance}) {
      intptr_t address = (reinterpret_cast<intptr_t>(code) & ~4095) + offset;
      if (address < kStep) continue;
      void* wanted = reinterpret_cast<void*>(address);
      void* page = mmap(wanted, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (page == wanted) return static_cast<uint8_t*>(page);
      if (page != MAP_FAILED) munmap(page, 4096);
    }
  return nullptr;
}

class Code {
 public:
  Code& bytes(std::initializer_list<uint8_t> list) { return copy(list.begin(), list.size()); }
  Code& copy(const void* data, size_t size) {
    text_.append(static_cast<const char*>(data), size);
    return *this;
  }
  Code& offset(int32_t value) { return copy(&value, sizeof value); }
  Code& address(const void* value) { return copy(&value, sizeof value); }
  Code& jump(const void* target) { return bytes({0xff, 0x25, 0, 0, 0, 0}).address(target); }
  Code& enter(const void* wrapper, const void* function) {
    auto slot = reinterpret_cast<char*>(&detoured_function) - static_cast<char*>(__builtin_thread_pointer());
    bytes({0x49, 0xbb}).address(function);               // mov r11, function
    bytes({0x64, 0x4c, 0x89, 0x1c, 0x25}).offset(slot);  // mov fs:[slot], r11
    return jump(wrapper);
  }
  size_t size() const { return text_.size(); }
  bool write_to(uint8_t* at) const { return overwrite_code(at, text_.data(), text_.size()); }

 private:
  std::string text_;
};

// What to call in place of a function, so as to reach it through a wrapper.
inline void* way_into(void* wrapper, void* function) {
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return page != MAP_FAILED && Code().enter(wrapper, function).write_to(static_cast<uint8_t*>(page))
             ? page
             : function;
}

// Does nothing to a function that begins in an unknown way, or that only jumps on to another.
inline void detour(uint8_t* entry, void* wrapper) {
  constexpr int kJumpSize = 5;
  if (entry[0] == 0xeb && entry[1] < 8) entry += 2 + entry[1];  // a hop over padding
  int moved = 0;
  for (int length; moved < kJumpSize; moved += length)
    if (!(length = movable_length(entry + moved))) return;
  uint8_t* page = page_near(entry);
  if (!page) return;
  Code code;
  code.copy(entry, moved).jump(entry + moved);
  uint8_t* way_in = page + code.size();
  if (code.enter(wrapper, page).write_to(page))
    Code().bytes({0xe9}).offset(way_in - entry - kJumpSize).write_to(entry);
}

}  // namespace kb
