// Points the entries of a statically linked CUDA runtime at ours, which preloading alone cannot do.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "core/channel.h"

// Generated, and sorted by name. dlsym() would need a handle, and getting one runs constructors too early.
struct KbEntry {
  const char* name;
  void* address;
};
extern "C" const KbEntry kb_entries[], kb_entries_end[];

namespace kb {
namespace {

void* our_entry(std::string_view name) {
  auto* found = std::partition_point(kb_entries, kb_entries_end,
                                     [&](const KbEntry& entry) { return entry.name < name; });
  return found != kb_entries_end && found->name == name ? found->address : nullptr;
}

struct Loaded {
  std::string path;
  u64 base;
  bool operator<(const Loaded& other) const {
    return std::tie(path, base) < std::tie(other.path, other.base);
  }
};

constexpr u64 kJumpSize = 18;

// gdb puts its breakpoint at entry+4, so a short jump hops over that byte to the long one.
void write_jump(u8* entry, void* target) {
  u8 code[kJumpSize - 1] = {0xeb, 0x03, 0x90, 0x90, 0x90, 0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff};
  memcpy(code + 7, &target, 8);
  u8* page = reinterpret_cast<u8*>(reinterpret_cast<u64>(entry) & ~4095ull);
  size_t length = entry + sizeof code + 1 - page;
  if (mprotect(page, length, PROT_READ | PROT_WRITE | PROT_EXEC))
    refuse("this system forbids redirecting a static CUDA runtime; link with -cudart shared");
  memcpy(entry, code, sizeof code);
  entry[sizeof code] = 0xe3;
  mprotect(page, length, PROT_READ | PROT_EXEC);
}

void redirect_symbols(const u8* image, u64 base) {
  auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
  for (auto* table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    auto* symbols = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset);
    auto* names = reinterpret_cast<const char*>(image + sections[table->sh_link].sh_offset);
    for (auto* symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
      const char* name = names + symbol->st_name;
      bool is_code = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF;
      if (!is_code || (strncmp(name, "cuda", 4) && strncmp(name, "__cuda", 6))) continue;
      // The shortest entries only jump to others.
      if (symbol->st_size < kJumpSize) continue;
      if (void* ours = our_entry(name)) write_jump(reinterpret_cast<u8*>(base + symbol->st_value), ours);
    }
  }
}

void redirect(const Loaded& object) {
  int file = open(object.path.empty() ? "/proc/self/exe" : object.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  struct stat status;
  fstat(file, &status);
  void* image = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (image == MAP_FAILED) return;
  redirect_symbols(static_cast<u8*>(image), object.base);
  munmap(image, status.st_size);
}

struct Loader {
  std::set<Loaded> done;
  u64 unloads = 0;
};

int list_object(dl_phdr_info* info, size_t, void* found) {
  Loader& loader = immortal<Loader>();
  // After a dlclose the same file can come back, unpatched, at the same address.
  if (std::exchange(loader.unloads, info->dlpi_subs) != info->dlpi_subs) loader.done.clear();
  static_cast<std::vector<Loaded>*>(found)->push_back({info->dlpi_name, info->dlpi_addr});
  return 0;
}

}  // namespace
}  // namespace kb

// Every object's start-up code calls this profiling hook before its constructors, which register its kernels.
KB_EXPORT void __gmon_start__() {
  using namespace kb;
  std::vector<Loaded> objects;
  dl_iterate_phdr(list_object, &objects);
  Dl_info info;
  dladdr(reinterpret_cast<void*>(&list_object), &info);
  for (const Loaded& object : objects)
    if (object.path != info.dli_fname && immortal<Loader>().done.insert(object).second) redirect(object);
}

// Tests that seed from the clock must see the same data in every experiment.
KB_EXPORT time_t time(time_t* out) noexcept {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (const char* pinned = getenv("KBISECT_TIME")) {
    // It still advances, a minute late, so that a loop which waits for it ends.
    static const time_t start = now.tv_sec;
    now.tv_sec = atol(pinned) + std::max<time_t>(0, now.tv_sec - start - 60);
  }
  if (out) *out = now.tv_sec;
  return now.tv_sec;
}
