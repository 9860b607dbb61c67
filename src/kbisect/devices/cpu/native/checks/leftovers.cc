#include "checks/leftovers.h"

#include <cstring>

#include "checks/findings.h"
#include "checks/initialized.h"

namespace kb::leftovers {
namespace {

std::optional<u64> first_in(u64 start, u64 end, const std::string& marker) {
  for (u64 at = start; at < end; at++) {
    if (at % 8 == 0 && *initialized::bits_of(at) == 0xff)
      at += 7;
    else if (!initialized::any(at, 1))
      return at;
  }
  for (u64 at = start; !marker.empty() && at + marker.size() <= end; at += marker.size())
    if (!memcmp(storage(at), marker.data(), marker.size())) return at;
  return {};
}

}  // namespace

void mark(const Span& span, u64 size) {
  const Allocation* allocation = allocation_holding(span.address, span.extent());
  if (!allocation) return;
  // An experiment: does the failure depend on what fresh memory holds?
  if (settings().fill_seed) return fill_with_junk(storage(span.address), span.extent(), span.address / kPage);
  allocation->marker.assign(reinterpret_cast<const char*>(storage(span.address)), size);
}

void look_for(const Work& reader, const Span& span, bool is_download) {
  const Allocation* allocation = allocation_holding(span.address, span.extent());
  if (!allocation || allocation->host_visible() || allocation->has_shown_leftover[is_download]) return;
  for (u64 row = 0; row < span.rows; row++) {
    u64 start = span.address + row * span.pitch;
    if (auto found = first_in(start, start + span.width, allocation->marker)) {
      allocation->has_shown_leftover[is_download] = true;
      return emit(messages::Finding{.kind = "left-unwritten",
                                    .access = {.work = reader.id, .kind = KB_READ},
                                    .place = checks::describe_address(*found)});
    }
  }
}

}  // namespace kb::leftovers
