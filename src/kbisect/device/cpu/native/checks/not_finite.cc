// Finds where a NaN or an infinity is born: a result that is one, from operands that were not.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "checks/findings.h"

void kb_not_finite(kb_thread* t, u32 site, double result, u32 count, double a, double b, double c) {
  using namespace kb;
  double operands[] = {a, b, c};
  bool is_nan = std::isnan(result);
  bool inherited = std::any_of(operands, operands + count, [&](double x) { return is_nan ? std::isnan(x) : !std::isfinite(x); });
  if (inherited || !the_grid.checking || !checks::is_first(checks::Finding::not_finite, site, is_nan)) return;
  std::string list;
  for (u32 i = 0; i < count; i++) {
    char number[32];
    list.append(number, snprintf(number, sizeof number, "%s%.9g", i ? ", " : "", operands[i]));
  }
  checks::report(is_nan ? "nan" : "infinity", Json().set("access", checks::describe(thread_of(t), site)).set("operands", list));
}
