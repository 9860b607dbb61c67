// Finds the entries of CUDA runtimes that are linked statically, which preloading alone cannot reach.
#pragma once
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace kb {

using EntryVisitor = void (*)(const char* name, uint8_t* code, size_t size);

class StaticRuntimes {
 public:
  // Of every object that was loaded since the last call.
  void visit_new(EntryVisitor visit) {
    loaded_.clear();
    dl_iterate_phdr(list_object, this);
    Dl_info ours;
    dladdr(reinterpret_cast<void*>(&list_object), &ours);
    for (const auto& [path, base] : loaded_)
      if (path != ours.dli_fname && done_.emplace(path, base).second)
        visit_file(path.empty() ? "/proc/self/exe" : path.c_str(), base, visit);
  }

 private:
  using Object = std::pair<std::string, uintptr_t>;

  static int list_object(dl_phdr_info* info, size_t, void* context) {
    auto* self = static_cast<StaticRuntimes*>(context);
    // After a dlclose the same file can come back, unpatched, at the same address.
    if (std::exchange(self->unloads_, info->dlpi_subs) != info->dlpi_subs) self->done_.clear();
    self->loaded_.emplace_back(info->dlpi_name, info->dlpi_addr);
    return 0;
  }

  static void visit_file(const char* path, uintptr_t base, EntryVisitor visit) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    struct stat status;
    fstat(file, &status);
    void* image = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED) return;
    visit_symbols(static_cast<uint8_t*>(image), base, visit);
    munmap(image, status.st_size);
  }

  static void visit_symbols(const uint8_t* image, uintptr_t base, EntryVisitor visit) {
    auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
    auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
    for (auto* table = sections; table < sections + header->e_shnum; table++) {
      if (table->sh_type != SHT_SYMTAB) continue;
      auto* symbols = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset);
      auto* names = reinterpret_cast<const char*>(image + sections[table->sh_link].sh_offset);
      for (auto* symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
        const char* name = names + symbol->st_name;
        bool is_code = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF;
        if (is_code && (!strncmp(name, "cuda", 4) || !strncmp(name, "__cuda", 6)))
          visit(name, reinterpret_cast<uint8_t*>(base + symbol->st_value), symbol->st_size);
      }
    }
  }

  std::vector<Object> loaded_;
  std::set<Object> done_;
  unsigned long long unloads_ = 0;
};

// False if the system forbids it.
inline bool overwrite_code(uint8_t* at, const void* code, size_t size) {
  auto* page = reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(at) & ~uintptr_t{4095});
  size_t length = at + size - page;
  if (mprotect(page, length, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  memcpy(at, code, size);
  mprotect(page, length, PROT_READ | PROT_EXEC);
  return true;
}

}  // namespace kb
