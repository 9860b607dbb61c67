#include "checks/footprint.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "checks/host_guard.h"

namespace kb::footprint {
namespace {

struct Ranges {
  std::map<u64, u64> by_access[2];
};

std::vector<std::array<u64, 2>> pairs(const std::map<u64, u64>& ranges) {
  std::vector<std::array<u64, 2>> list;
  for (auto [start, end] : ranges) list.push_back({start, end});
  return list;
}

}  // namespace

void add(u64 start, u64 end, bool writes) {
  auto& ranges = immortal<Ranges>().by_access[writes];
  auto next = ranges.upper_bound(start);
  if (next != ranges.begin() && std::prev(next)->second >= start) start = (--next)->first;
  for (; next != ranges.end() && next->first <= end; next = ranges.erase(next))
    end = std::max(end, next->second);
  ranges[start] = end;
}

void work_ends(const Work& work) {
  auto& [reads, writes] = immortal<Ranges>().by_access;
  if (reads.empty() && writes.empty()) return;
  emit(messages::Footprint{.work = work.id, .reads = pairs(reads), .writes = pairs(writes)});
  for (auto [start, end] : reads) host_guard::watch(work, start, end, false);
  for (auto [start, end] : writes) host_guard::watch(work, start, end, true);
  reads.clear();
  writes.clear();
}

void digest(const Work& download, const u8* bytes, u64 size) {
  static const char* wanted = getenv("KBISECT_DIGEST");  // Numbers of work, with a space on each side.
  if (!wanted || !strstr(wanted, (" " + std::to_string(download.id) + " ").c_str())) return;
  if (FILE* file = fopen((std::string(getenv("KBISECT_RUN")) + "/digests").c_str(), "ae")) {
    fprintf(file, "%zx\n", std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes), size}));
    fclose(file);
  }
}

}  // namespace kb::footprint
