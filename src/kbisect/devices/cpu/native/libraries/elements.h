// The types of number that the libraries take. CUDA's own host code rounds them.
#pragma once
#include <library_types.h>

#include <string>

#include "core/channel.h"

namespace kb {

s64 size_of(cudaDataType type);
bool is_complex(cudaDataType type);
bool is_fp8(cudaDataType type);
double load_element(const u8* place, cudaDataType type);  // Of a complex number, the real part.
void store_element(u8* place, cudaDataType type, double value);

// The enumerator with this prefix and value, or else the value. compiler.py makes it from the headers.
std::string enumerator(const char* prefix, int value);
inline std::string name_of(cudaDataType type) { return enumerator("CUDA_", type); }

}  // namespace kb
