// What device code asks of the driver: printf, assert, malloc, the clock and traps.
#include <cstdio>
#include <cstring>

#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

const char* device_text(u64 address) {
  return in_arena(address) ? reinterpret_cast<const char*>(storage(address)) : "(null)";
}

class PrintfArguments {
 public:
  PrintfArguments(kb_thread* thread, u32 site, u64 address) : thread_(thread), site_(site), next_(address) {}
  template <class T>
  T take() {
    T value{};
    next_ = round_up(next_, sizeof value);
    if (in_arena(next_)) memcpy(&value, storage(next_), sizeof value);
    kb_use_passed(thread_, site_, storage(next_), sizeof value);
    next_ += sizeof value;
    taken++;
    return value;
  }
  u32 taken = 0;

 private:
  kb_thread* thread_;
  u32 site_;
  u64 next_;
};

void print_conversion(std::string format, PrintfArguments& arguments) {
  for (size_t star; (star = format.find('*')) != std::string::npos;)
    format.replace(star, 1, std::to_string(arguments.take<int>()));
  char letter = format.back();
  if (letter == '%')
    putchar('%');
  else if (letter == 's')
    printf(format.c_str(), device_text(arguments.take<u64>()));
  else if (strchr("aAeEfFgG", letter))
    printf(format.c_str(), arguments.take<double>());
  else if (!strchr("cdiouxXp", letter))
    fputs(format.c_str(), stdout);
  else if (format.find_first_of("lzjtp") != std::string::npos)
    printf(format.c_str(), arguments.take<u64>());
  else
    printf(format.c_str(), arguments.take<int>());
}

}  // namespace
}  // namespace kb

u32 kb_printf(kb_thread* t, u32 site, u64 format, u64 argument_buffer) {
  kb::PrintfArguments arguments(t, site, argument_buffer);
  for (const char* text = kb::device_text(format); *text;) {
    size_t length = *text == '%' ? 1 + strspn(text + 1, "-+ #0123456789.*hlzjt") : strcspn(text, "%");
    if (*text == '%' && text[length])
      kb::print_conversion(std::string(text, ++length), arguments);
    else
      fwrite(text, 1, length, stdout);
    text += length;
  }
  return arguments.taken;
}

void kb_assert_failed(kb_thread* t, u32 site, u64 message, u64 file, u32 line, u64 function) {
  using namespace kb;
  const u32 *block = t->block->ctaid, *thread = t->tid;
  emit(messages::FailedAssert{.kind = "assert",
                              .access = checks::describe(thread_of(t), site),
                              .expression = device_text(message),
                              .file = device_text(file),
                              .line = line});
  fprintf(stderr, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
          device_text(file), line, device_text(function), block[0], block[1], block[2], thread[0], thread[1],
          thread[2], device_text(message));
  abandon_launch(kAssertFailed);
}

u64 kb_malloc(u64 size) { return kb::allocate(size, kb::Memory::heap, kb::the_grid.work->stack); }

void kb_free(u64 address) {
  const kb::Allocation* allocation = kb::allocation_holding(address, 0);
  if (!allocation || allocation->address != address || allocation->kind != kb::Memory::heap) return;
  kb::release(address);
  kb::bounds::forget_allocations();
}

// Counts readings, not time: the same seed must give the same result.
u64 kb_clock() {
  static u64 now;
  return now += 1000;
}

void kb_trap(kb_thread* t, u32 site) {
  kb::emit(kb::messages::Finding{.kind = "trap", .access = kb::checks::describe(kb::thread_of(t), site)});
  kb::abandon_launch(kb::kLaunchFailure);
}

void kb_unsupported(kb_thread* t, u32 site, const char* what) {
  using namespace kb;
  emit(messages::Refusal{
      .what = what ?: "", .access = checks::describe(thread_of(t), site), .stack = the_grid.work->stack});
  stop_for_good(125);
}
