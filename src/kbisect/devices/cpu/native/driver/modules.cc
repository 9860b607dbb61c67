// Loading and linking device code. A library is a module, and a kernel is a function.
#include "core/modules.h"

#include <elf.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "driver/driver.h"
#include "driver/nvrtc.h"

using namespace kb;

namespace {

Module& module_of(CUmodule handle) { return *reinterpret_cast<Module*>(handle); }
CUmodule as_module(CUlibrary library) { return reinterpret_cast<CUmodule>(library); }
// Linking only gathers PTX: kbisect resolves the names.
std::string& gathered(CUlinkState state) { return *reinterpret_cast<std::string*>(state); }

bool is_fatbin(const void* image) { return !strncmp(static_cast<const char*>(image), "\x50\xed\x55\xba", 4); }

bool is_cubin(const void* image) { return !strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG); }

// Its tables come last.
std::string_view cubin_bytes(const void* image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  return {static_cast<const char*>(image), std::max(header.e_phoff + header.e_phnum * header.e_phentsize,
                                                    header.e_shoff + header.e_shnum * header.e_shentsize)};
}

bool is_cut_short(const std::string& image) {
  if (is_cubin(image.c_str()))
    return image.size() < sizeof(Elf64_Ehdr) || cubin_bytes(image.data()).size() > image.size();
  return is_fatbin(image.c_str()) && (image.size() < 16 || fatbin_bytes(image.data()).size() > image.size());
}

std::optional<std::string> contents_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  std::ostringstream bytes;
  if (!(bytes << file.rdbuf())) return std::nullopt;
  std::string image = bytes.str();
  if (is_cut_short(image)) refuse(std::string(path) + " is cut short");
  return image;
}

}  // namespace

KB_EXPORT CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  Call call;
  std::string bytes = is_cubin(image)    ? runnable_form_of(cubin_bytes(image))
                      : is_fatbin(image) ? std::string(fatbin_bytes(image))
                                         : static_cast<const char*>(image);
  return give(out, reinterpret_cast<CUmodule>(new Module(bytes)));
}

KB_EXPORT CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(out, image);
}
KB_EXPORT CUresult cuModuleLoadFatBinary(CUmodule* out, const void* image) {
  return cuModuleLoadData(out, image);
}
KB_EXPORT CUresult cuModuleUnload(CUmodule) { return result(Call().done()); }

KB_EXPORT CUresult cuModuleLoad(CUmodule* out, const char* path) {
  auto bytes = contents_of(path);
  return bytes ? cuModuleLoadData(out, bytes->c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

KB_EXPORT CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  Call call;
  Kernel* kernel = module_of(module).kernel(name);
  return kernel ? give(out, reinterpret_cast<CUfunction>(kernel)) : CUDA_ERROR_NOT_FOUND;
}

KB_EXPORT CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  Call call;
  const Variable* variable = module_of(module).variable(name);
  if (!variable) return CUDA_ERROR_NOT_FOUND;
  if (address) *address = variable->address;
  if (size) *size = variable->size;
  return result(call.done());
}

KB_EXPORT CUresult cuLibraryLoadData(CUlibrary* out, const void* image, CUjit_option*, void**, unsigned,
                                     CUlibraryOption*, void**, unsigned) {
  return cuModuleLoadData(reinterpret_cast<CUmodule*>(out), image);
}
KB_EXPORT CUresult cuLibraryGetModule(CUmodule* out, CUlibrary library) {
  return give(out, as_module(library));
}
KB_EXPORT CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* name) {
  return cuModuleGetFunction(reinterpret_cast<CUfunction*>(out), as_module(library), name);
}
KB_EXPORT CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library,
                                      const char* name) {
  return cuModuleGetGlobal(address, size, as_module(library), name);
}
KB_EXPORT CUresult cuKernelGetFunction(CUfunction* out, CUkernel kernel) {
  return give(out, reinterpret_cast<CUfunction>(kernel));
}
KB_DRIVER_HINT(cuLibraryUnload, CUlibrary)

KB_EXPORT CUresult cuLinkCreate(unsigned, CUjit_option*, void**, CUlinkState* out) {
  return give(out, reinterpret_cast<CUlinkState>(new std::string));
}

KB_EXPORT CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void* data, size_t size, const char*,
                                 unsigned, CUjit_option*, void**) {
  if (type != CU_JIT_INPUT_PTX) refuse("linking anything but PTX at run time is not supported");
  gathered(state).append(static_cast<char*>(data), strnlen(static_cast<char*>(data), size)).append("\n");
  return CUDA_SUCCESS;
}

KB_EXPORT CUresult cuLinkAddFile(CUlinkState state, CUjitInputType type, const char* path, unsigned,
                                 CUjit_option*, void**) {
  // A call into the device runtime is refused where it is made.
  if (strstr(path, "libcudadevrt.a")) return CUDA_SUCCESS;
  auto bytes = contents_of(path);
  return bytes ? cuLinkAddData(state, type, bytes->data(), bytes->size(), path, 0, nullptr, nullptr)
               : CUDA_ERROR_FILE_NOT_FOUND;
}

KB_EXPORT CUresult cuLinkComplete(CUlinkState state, void** image, size_t* size) {
  *size = gathered(state).size() + 1;
  return give(image, gathered(state).data());
}

KB_EXPORT CUresult cuLinkDestroy(CUlinkState state) {
  delete &gathered(state);
  return CUDA_SUCCESS;
}
