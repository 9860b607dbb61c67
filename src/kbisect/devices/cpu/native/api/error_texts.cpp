// A program of its own: prints cudaGetErrorName and cudaGetErrorString as source, from the real runtime's
// tables.
#include <cuda_runtime_api.h>

#include <iomanip>
#include <iostream>

static void print_table(const char* function, const char* (*text_of)(cudaError_t)) {
  std::string unknown = text_of(static_cast<cudaError_t>(9999));
  std::cout << "KB_EXPORT const char* " << function << "(cudaError_t error) {\nswitch (+error) {\n";
  for (int code = 0; code < 1000; code++)
    if (std::string text = text_of(static_cast<cudaError_t>(code)); text != unknown)
      std::cout << "case " << code << ": return " << std::quoted(text) << ";\n";
  std::cout << "}\nreturn " << std::quoted(unknown) << ";\n}\n";
}

int main() {
  print_table("cudaGetErrorName", cudaGetErrorName);
  print_table("cudaGetErrorString", cudaGetErrorString);
}
