// OpenBLAS and its LAPACK.
#pragma once
#include <cublas_v2.h>
#include <dlfcn.h>
#include <openblas/cblas.h>
#include <openblas/lapacke.h>

#include "libraries/library.h"

namespace kb {

// Loaded on first use: it starts threads and takes memory that most programs have no need of.
inline void* openblas(const char* name) {
  static void* library = [] {
    void* loaded = dlopen(getenv("KBISECT_OPENBLAS"), RTLD_NOW);
    if (!loaded) refuse(dlerror());
    reinterpret_cast<void (*)(int)>(dlsym(loaded, "scipy_openblas_set_num_threads"))(1);
    reinterpret_cast<void (*)(int)>(dlsym(loaded, "scipy_LAPACKE_set_nancheck"))(0);
    return loaded;
  }();
  return dlsym(library, name);
}
#define KB_OPENBLAS(name) reinterpret_cast<decltype(&scipy_##name)>(kb::openblas("scipy_" #name))

using BlasCall = CallOf<cublasStatus_t, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_INVALID_VALUE,
                        CUBLAS_STATUS_EXECUTION_FAILED>;
using Op = cublasOperation_t;
using Fill = cublasFillMode_t;

inline bool is_lower(Fill fill) { return fill == CUBLAS_FILL_MODE_LOWER; }
inline CBLAS_TRANSPOSE blas(Op op) { return op == CUBLAS_OP_N ? CblasNoTrans : CblasTrans; }
inline CBLAS_UPLO blas(Fill fill) { return is_lower(fill) ? CblasLower : CblasUpper; }
inline CBLAS_DIAG blas(cublasDiagType_t kind) { return kind == CUBLAS_DIAG_UNIT ? CblasUnit : CblasNonUnit; }
inline char lapack(Op op) { return op == CUBLAS_OP_N ? 'N' : 'T'; }
inline char lapack(Fill fill) { return is_lower(fill) ? 'L' : 'U'; }

template <class T>
Operand triangle(const T* a, Fill fill, s64 n, s64 leading, Use use, bool has_diagonal = true) {
  return triangle(a, sizeof(T), n, leading, is_lower(fill), has_diagonal, use);
}

}  // namespace kb
