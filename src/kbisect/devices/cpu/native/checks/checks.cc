#include "checks/checks.h"

namespace kb::checks {

void async_access(Thread& t, u32 operation, bool uses_async_proxy, u64 address, Access what,
                  const void* value) {
  if (is_local(address)) return local_access(t, address, what, !what.writes(), what.writes());
  if (uses_async_proxy && !what.writes()) races::look_for_unfenced_writes(t, address, what);
  u32 own = std::exchange(t.epoch, operation);
  access(t, address, what, what.kind() != KB_WRITE, what.writes(), value);
  t.epoch = own;
}

}  // namespace kb::checks
