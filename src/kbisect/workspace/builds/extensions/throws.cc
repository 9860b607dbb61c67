// Linked into an extension: remembers the call chain of the last exception that passed through its code.
// The unwinder first searches for a handler, and asks each frame while the whole chain still stands.
#include <dlfcn.h>
#include <execinfo.h>
#include <unwind.h>

#include <cstdio>
#include <exception>
#include <typeinfo>

namespace {

// What stands before the unwinder's header: the Itanium C++ ABI, section 2.2.1.
struct Thrown {
  const std::type_info* type;
  void* unused[4];
  int handlers, selector;  // The count of handlers is negative during a `throw;`.
  void* more_unused[4];
};

constexpr _Unwind_Exception_Class kFirstThrow = 0x474e5543432b2b00;  // GNUCC++\0
constexpr int kMostFrames = 128;

char message[200];
void* frames[kMostFrames];
int depth;

void note(_Unwind_Exception* header) {
  const Thrown& thrown = reinterpret_cast<const Thrown*>(header)[-1];
  void* object = header + 1;
  if (thrown.handlers < 0 || !typeid(std::exception).__do_catch(thrown.type, &object, 1)) return;
  snprintf(message, sizeof message, "%s", static_cast<std::exception*>(object)->what());
  depth = backtrace(frames, kMostFrames);
}

}  // namespace

extern "C" {

using Personality = _Unwind_Reason_Code(int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception*,
                                        _Unwind_Context*);
Personality __real___gxx_personality_v0;

__attribute__((visibility("hidden"))) _Unwind_Reason_Code __wrap___gxx_personality_v0(
    int version, _Unwind_Action action, _Unwind_Exception_Class kind, _Unwind_Exception* header,
    _Unwind_Context* context) {
  if (action & _UA_SEARCH_PHASE && kind == kFirstThrow) note(header);
  return __real___gxx_personality_v0(version, action, kind, header, context);
}

const char* kbisect_thrown_message() { return message; }

// Writes the offsets of the calls that were made from this library, innermost first. Returns how many.
int kbisect_thrown_from(size_t* offsets) {
  Dl_info own, other;
  dladdr(message, &own);
  int count = 0;
  for (int level = 0; level < depth; level++)
    if (dladdr(frames[level], &other) && other.dli_fbase == own.dli_fbase)
      offsets[count++] = static_cast<char*>(frames[level]) - 1 - static_cast<char*>(own.dli_fbase);
  return count;
}

}  // extern "C"
