// Finds where a NaN or an infinity is born: a result that is one, from operands that were not.
// With no operands it is a store, which shows that one got out.
#include "checks/not_finite.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "checks/findings.h"
#include "checks/footprint.h"

namespace kb::checks {

static bool nan_was_born;

// The types are unknown, so only the upper words of the NaNs that arithmetic makes count.
void look_for_nan(const Work& download, const u8* bytes, u64 size) {
  footprint::digest(download, bytes, size);
  for (u64 at = 0; nan_was_born && at + 4 <= size; at += 4) {
    u32 word;
    memcpy(&word, bytes + at, 4);
    if (word == 0x7fffffff || word << 1 == 0xff800000 || word << 1 == 0xfff00000)
      return emit(messages::NanSeen{.work = download.id});
  }
}

}  // namespace kb::checks

void kb_not_finite(kb_thread* t, u32 site, double result, u32 count, double a, double b, double c) {
  using namespace kb;
  double operands[] = {a, b, c};
  bool is_nan = std::isnan(result);
  bool inherited = std::any_of(operands, operands + count,
                               [&](double x) { return is_nan ? std::isnan(x) : !std::isfinite(x); });
  if (inherited || !the_grid.checking || !checks::is_first(checks::Finding::not_finite, site, is_nan)) return;
  checks::nan_was_born |= is_nan;
  std::string list;
  for (u32 i = 0; i < count; i++) {
    char number[32];
    list.append(number, snprintf(number, sizeof number, "%s%.9g", i ? ", " : "", operands[i]));
  }
  std::string kind = std::string(count ? "" : "stored-") + (is_nan ? "nan" : "infinity");
  emit(messages::NotFinite{.kind = kind, .access = checks::describe(thread_of(t), site), .operands = list});
}
