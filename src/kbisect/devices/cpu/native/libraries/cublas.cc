// cuBLAS on OpenBLAS.
#include <cublas_v2.h>
#include <openblas/cblas.h>

#include <algorithm>
#include <cstring>

#include "libraries/library.h"

using namespace kb;

namespace {

// Loaded on first use: it starts threads and takes memory that most programs have no need of.
void* openblas(const char* name) {
  static void* library = [] {
    void* loaded = dlopen(getenv("KBISECT_OPENBLAS"), RTLD_NOW);
    if (!loaded) refuse(dlerror());
    reinterpret_cast<void (*)(int)>(dlsym(loaded, "scipy_openblas_set_num_threads"))(1);
    return loaded;
  }();
  return dlsym(library, name);
}

template <class T, class Single, class Double>
auto routine(const char* single, const char* twice) {
  if constexpr (std::is_same_v<T, float>)
    return reinterpret_cast<Single*>(openblas(single));
  else
    return reinterpret_cast<Double*>(openblas(twice));
}

#define BLAS(name)                                                                                \
  routine<T, decltype(scipy_cblas_s##name), decltype(scipy_cblas_d##name)>("scipy_cblas_s" #name, \
                                                                           "scipy_cblas_d" #name)

CBLAS_TRANSPOSE blas(cublasOperation_t op) { return op == CUBLAS_OP_N ? CblasNoTrans : CblasTrans; }
CBLAS_UPLO blas(cublasFillMode_t fill) { return fill == CUBLAS_FILL_MODE_LOWER ? CblasLower : CblasUpper; }
CBLAS_DIAG blas(cublasDiagType_t diagonal) { return diagonal == CUBLAS_DIAG_UNIT ? CblasUnit : CblasNonUnit; }

template <class T>
Span operand(const T* a, cublasOperation_t op, int rows, int columns, int leading) {
  return op == CUBLAS_OP_N ? matrix_span(a, rows, columns, leading, kRead)
                           : matrix_span(a, columns, rows, leading, kRead);
}

template <class T>
Span packed(const T* a, s64 n, Use use) {
  return vector_span(a, n * (n + 1) / 2, 1, use);
}

// A result that is also an input is listed as both.
template <class T>
Span old_values(Span result, const Handle& handle, const T* beta) {
  result.writes = false;
  if (!handle.scalars_on_device && *beta == 0) result.rows = 0;
  return result;
}
Span old_values(Span result) { return result.writes = false, result; }

// cuBLAS manual, cublasMath_t and cublasComputeType_t: how many of a float's last bits a tensor core ignores.
u32 dropped_bits(const Handle& handle, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_32F_FAST_16BF) return 16;
  int mode = compute == CUBLAS_COMPUTE_32F
                 ? handle.math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
                 : 0;
  if (compute == CUBLAS_COMPUTE_32F_FAST_16F || mode == CUBLAS_TENSOR_OP_MATH) return 13;
  const char* allows_tf32 = getenv("NVIDIA_TF32_OVERRIDE");
  bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 || mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return is_tf32 && !(allows_tf32 && !strcmp(allows_tf32, "0")) ? 13 : 0;
}

// A matrix as a tensor core sees it: in `copy`, if that differs.
template <class T>
const T* narrowed(const Span& span, u32 dropped_bits, std::vector<u32>& copy) {
  auto* values = reinterpret_cast<const T*>(storage(span.address));
  if (!std::is_same_v<T, float> || !dropped_bits) return values;
  copy.resize(span.extent() / 4);
  memcpy(copy.data(), values, span.extent());
  for (u32& bits : copy)
    if (~bits & 0x7f800000) bits = (bits + (1u << (dropped_bits - 1))) >> dropped_bits << dropped_bits;
  return reinterpret_cast<const T*>(copy.data());
}

class Blas {
 public:
  Blas(cublasHandle_t handle, const char* name, cublasComputeType_t compute = CUBLAS_COMPUTE_32F)
      : call_(name), handle_(handle_of(handle)), dropped_bits_(dropped_bits(handle_, compute)) {}

  template <class T>
  cublasStatus_t asum(int n, const T* x, int incx, T* out) {
    return reduce(out, {vector_span(x, std::max(n, 0), incx, kRead)},
                  [=] { return BLAS(asum)(n, storage(x), incx); });
  }
  template <class T>
  cublasStatus_t nrm2(int n, const T* x, int incx, T* out) {
    return reduce(out, {vector_span(x, std::max(n, 0), incx, kRead)},
                  [=] { return BLAS(nrm2)(n, storage(x), incx); });
  }
  template <class T>
  cublasStatus_t dot(int n, const T* x, int incx, const T* y, int incy, T* out) {
    n = std::max(n, 0);
    return reduce(out, {vector_span(x, n, incx, kRead), vector_span(y, n, incy, kRead)},
                  [=] { return BLAS(dot)(n, storage(x), incx, storage(y), incy); });
  }
  template <class T>
  cublasStatus_t axpy(int n, const T* alpha, const T* x, int incx, T* y, int incy) {
    Span out = vector_span(y, std::max(n, 0), incy, kWritten);
    return run({vector_span(x, std::max(n, 0), incx, kRead), old_values(out), out}, [=, a = scalar(alpha)] {
      BLAS(axpy)(n, a, storage(x), incx, storage(y), incy);
    });
  }
  template <class T>
  cublasStatus_t copy(int n, const T* x, int incx, T* y, int incy) {
    n = std::max(n, 0);
    return run({vector_span(x, n, incx, kRead), vector_span(y, n, incy, kWritten)}, [=] {
      BLAS(copy)(n, storage(x), incx, storage(y), incy);
    });
  }
  template <class T>
  cublasStatus_t scal(int n, const T* alpha, T* x, int incx) {
    Span out = vector_span(x, std::max(n, 0), incx, kWritten);
    return run({old_values(out), out}, [=, a = scalar(alpha)] { BLAS(scal)(n, a, storage(x), incx); });
  }
  template <class T>
  cublasStatus_t gemv(cublasOperation_t op, int m, int n, const T* alpha, const T* a, int lda, const T* x,
                      int incx, const T* beta, T* y, int incy) {
    if (!incx || !incy) return CUBLAS_STATUS_INVALID_VALUE;
    Span out = vector_span(y, op == CUBLAS_OP_N ? m : n, incy, kWritten);
    return run({operand(a, CUBLAS_OP_N, m, n, lda), vector_span(x, op == CUBLAS_OP_N ? n : m, incx, kRead),
                old_values(out, handle_, beta), out},
               [=, al = scalar(alpha), be = scalar(beta)] {
                 BLAS(gemv)
                 (CblasColMajor, blas(op), m, n, al, storage(a), lda, storage(x), incx, be, storage(y), incy);
               });
  }
  template <class T>
  cublasStatus_t ger(int m, int n, const T* alpha, const T* x, int incx, const T* y, int incy, T* a,
                     int lda) {
    Span out = matrix_span(a, m, n, lda, kWritten);
    return run({vector_span(x, m, incx, kRead), vector_span(y, n, incy, kRead), old_values(out), out},
               [=, al = scalar(alpha)] {
                 BLAS(ger)(CblasColMajor, m, n, al, storage(x), incx, storage(y), incy, storage(a), lda);
               });
  }
  template <class T>
  cublasStatus_t spmv(cublasFillMode_t fill, int n, const T* alpha, const T* a, const T* x, int incx,
                      const T* beta, T* y, int incy) {
    Span out = vector_span(y, n, incy, kWritten);
    return run({packed(a, n, kRead), vector_span(x, n, incx, kRead), old_values(out, handle_, beta), out},
               [=, al = scalar(alpha), be = scalar(beta)] {
                 BLAS(spmv)
                 (CblasColMajor, blas(fill), n, al, storage(a), storage(x), incx, be, storage(y), incy);
               });
  }
  template <class T>
  cublasStatus_t spr(cublasFillMode_t fill, int n, const T* alpha, const T* x, int incx, T* a) {
    return run({vector_span(x, n, incx, kRead), packed(a, n, kRead), packed(a, n, kWritten)},
               [=, al = scalar(alpha)] {
                 BLAS(spr)(CblasColMajor, blas(fill), n, al, storage(x), incx, storage(a));
               });
  }
  template <class T>
  cublasStatus_t tpmv(cublasFillMode_t fill, cublasOperation_t op, cublasDiagType_t diagonal, int n,
                      const T* a, T* x, int incx) {
    Span out = vector_span(x, n, incx, kWritten);
    return run({packed(a, n, kRead), old_values(out), out}, [=] {
      BLAS(tpmv)(CblasColMajor, blas(fill), blas(op), blas(diagonal), n, storage(a), storage(x), incx);
    });
  }
  template <class T>
  cublasStatus_t syrk(cublasFillMode_t fill, cublasOperation_t op, int n, int k, const T* alpha, const T* a,
                      int lda, const T* beta, T* c, int ldc) {
    Span out = matrix_span(c, n, n, ldc, kWritten);
    return run({operand(a, op, n, k, lda), old_values(out), out}, [=, al = scalar(alpha), be = scalar(beta)] {
      BLAS(syrk)(CblasColMajor, blas(fill), blas(op), n, k, al, storage(a), lda, be, storage(c), ldc);
    });
  }
  template <class T>
  cublasStatus_t trsm(cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t op,
                      cublasDiagType_t diagonal, int m, int n, const T* alpha, const T* a, int lda, T* b,
                      int ldb) {
    bool left = side == CUBLAS_SIDE_LEFT;
    Span out = matrix_span(b, m, n, ldb, kWritten);
    return run({operand(a, CUBLAS_OP_N, left ? m : n, left ? m : n, lda), old_values(out), out},
               [=, al = scalar(alpha)] {
                 BLAS(trsm)
                 (CblasColMajor, left ? CblasLeft : CblasRight, blas(fill), blas(op), blas(diagonal), m, n,
                  al, storage(a), lda, storage(b), ldb);
               });
  }
  template <class T>
  cublasStatus_t gemm(cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k, const T* alpha,
                      const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc) {
    Span out = matrix_span(c, m, n, ldc, kWritten);
    Span left = operand(a, op_a, m, k, lda), right = operand(b, op_b, k, n, ldb);
    return run({left, right, old_values(out, handle_, beta), out}, [=, al = scalar(alpha), be = scalar(beta),
                                                                    dropped = dropped_bits_] {
      std::vector<u32> copies[2];
      if (m && n) BLAS(gemm)
      (CblasColMajor, blas(op_a), blas(op_b), m, n, k, al, narrowed<T>(left, dropped, copies[0]),
       std::max(lda, 1), narrowed<T>(right, dropped, copies[1]), std::max(ldb, 1), be, storage(c), ldc);
    });
  }
  template <class T>
  cublasStatus_t gemmStridedBatched(cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                                    const T* alpha, const T* a, int lda, s64 step_a, const T* b, int ldb,
                                    s64 step_b, const T* beta, T* c, int ldc, s64 step_c, int count) {
    for (int i = 0; i < count; i++)
      if (cublasStatus_t status = gemm(op_a, op_b, m, n, k, alpha, a + i * step_a, lda, b + i * step_b, ldb,
                                       beta, c + i * step_c, ldc))
        return status;
    return CUBLAS_STATUS_SUCCESS;
  }
  template <class T>
  cublasStatus_t gemmBatched(cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                             const T* alpha, const T* const* a, int lda, const T* const* b, int ldb,
                             const T* beta, T* const* c, int ldc, int count) {
    if (cublasStatus_t status = run({vector_span(a, count, 1, kRead), vector_span(b, count, 1, kRead),
                                     vector_span(c, count, 1, kRead)},
                                    [] {}))
      return status;
    run_all(call_.stream(handle_.stream)->clock);
    for (int i = 0; i < count; i++)
      if (cublasStatus_t status = gemm(op_a, op_b, m, n, k, alpha, storage(a)[i], lda, storage(b)[i], ldb,
                                       beta, storage(c)[i], ldc))
        return status;
    return CUBLAS_STATUS_SUCCESS;
  }

 private:
  template <class T>
  Scalar<T> scalar(const T* place) {
    if (handle_.scalars_on_device) scalars_.push_back(vector_span(place, 1, 1, kRead));
    return {handle_, place};
  }

  cublasStatus_t run(std::vector<Span> spans, std::function<void()> work) {
    for (const Span& span : spans)
      if (static_cast<s64>(span.width | span.rows | span.pitch) < 0 ||
          (span.rows > 1 && span.pitch && span.width > span.pitch))
        return CUBLAS_STATUS_INVALID_VALUE;
    for (const Span& span : std::exchange(scalars_, {})) spans.push_back(span);
    return queue(call_, handle_.stream, spans, work) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
  }

  template <class T, class Compute>
  cublasStatus_t reduce(T* out, std::vector<Span> spans, Compute compute) {
    if (handle_.scalars_on_device) spans.push_back(vector_span(out, 1, 1, kWritten));
    cublasStatus_t status = run(spans, [=] { *storage(out) = compute(); });
    if (!status && !handle_.scalars_on_device) synchronize(*call_.stream(handle_.stream));
    return status;
  }

  Call call_;
  Handle& handle_;
  u32 dropped_bits_;
  std::vector<Span> scalars_;
};

// Calls `action` with a null pointer to the one element type of an Ex call.
template <class Action>
cublasStatus_t with_type(const char* name, cudaDataType a, cudaDataType b, cudaDataType c, Action action) {
  if (a != b || b != c || (a != CUDA_R_32F && a != CUDA_R_64F))
    refuse(std::string(name) + " is supported only with all floats or all doubles");
  return a == CUDA_R_32F ? action(static_cast<float*>(nullptr)) : action(static_cast<double*>(nullptr));
}

}  // namespace

// clang-format off
#define KB_UNPACK(...) __VA_ARGS__
#define KB_FOR_TYPE(letter, type, name, suffix, parameters, arguments) \
  namespace with_##type { \
  using T = type; \
  KB_EXPORT cublasStatus_t cublas##letter##name##suffix(cublasHandle_t handle, KB_UNPACK parameters) { \
    return Blas(handle, "cublas" #letter #name).name<T> arguments; \
  } \
  }
#define KB_ROUTINE(...) KB_FOR_TYPE(S, float, __VA_ARGS__) KB_FOR_TYPE(D, double, __VA_ARGS__)
// clang-format on

using Op = cublasOperation_t;
using Fill = cublasFillMode_t;
KB_ROUTINE(asum, _v2, (int n, const T* x, int incx, T* out), (n, x, incx, out))
KB_ROUTINE(nrm2, _v2, (int n, const T* x, int incx, T* out), (n, x, incx, out))
KB_ROUTINE(dot, _v2, (int n, const T* x, int incx, const T* y, int incy, T* out), (n, x, incx, y, incy, out))
KB_ROUTINE(axpy, _v2, (int n, const T* alpha, const T* x, int incx, T* y, int incy),
           (n, alpha, x, incx, y, incy))
KB_ROUTINE(copy, _v2, (int n, const T* x, int incx, T* y, int incy), (n, x, incx, y, incy))
KB_ROUTINE(scal, _v2, (int n, const T* alpha, T* x, int incx), (n, alpha, x, incx))
KB_ROUTINE(gemv, _v2,
           (Op op, int m, int n, const T* alpha, const T* a, int lda, const T* x, int incx, const T* beta,
            T* y, int incy),
           (op, m, n, alpha, a, lda, x, incx, beta, y, incy))
KB_ROUTINE(ger, _v2,
           (int m, int n, const T* alpha, const T* x, int incx, const T* y, int incy, T* a, int lda),
           (m, n, alpha, x, incx, y, incy, a, lda))
KB_ROUTINE(spmv, _v2,
           (Fill fill, int n, const T* alpha, const T* a, const T* x, int incx, const T* beta, T* y,
            int incy),
           (fill, n, alpha, a, x, incx, beta, y, incy))
KB_ROUTINE(spr, _v2, (Fill fill, int n, const T* alpha, const T* x, int incx, T* a),
           (fill, n, alpha, x, incx, a))
KB_ROUTINE(tpmv, _v2, (Fill fill, Op op, cublasDiagType_t diagonal, int n, const T* a, T* x, int incx),
           (fill, op, diagonal, n, a, x, incx))
KB_ROUTINE(syrk, _v2,
           (Fill fill, Op op, int n, int k, const T* alpha, const T* a, int lda, const T* beta, T* c,
            int ldc),
           (fill, op, n, k, alpha, a, lda, beta, c, ldc))
KB_ROUTINE(trsm, _v2,
           (cublasSideMode_t side, Fill fill, Op op, cublasDiagType_t diagonal, int m, int n, const T* alpha,
            const T* a, int lda, T* b, int ldb),
           (side, fill, op, diagonal, m, n, alpha, a, lda, b, ldb))
KB_ROUTINE(gemm, _v2,
           (Op op_a, Op op_b, int m, int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb,
            const T* beta, T* c, int ldc),
           (op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
KB_ROUTINE(gemmBatched, ,
           (Op op_a, Op op_b, int m, int n, int k, const T* alpha, const T* const* a, int lda,
            const T* const* b, int ldb, const T* beta, T* const* c, int ldc, int count),
           (op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count))
KB_ROUTINE(gemmStridedBatched, ,
           (Op op_a, Op op_b, int m, int n, int k, const T* alpha, const T* a, int lda, long long step_a,
            const T* b, int ldb, long long step_b, const T* beta, T* c, int ldc, long long step_c, int count),
           (op_a, op_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count))

KB_EXPORT cublasStatus_t cublasGemmEx(cublasHandle_t handle, Op op_a, Op op_b, int m, int n, int k,
                                      const void* alpha, const void* a, cudaDataType a_type, int lda,
                                      const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                                      cudaDataType c_type, int ldc, cublasComputeType_t compute,
                                      cublasGemmAlgo_t) {
  return with_type("cublasGemmEx", a_type, b_type, c_type, [&](auto* typed) {
    using In = const std::remove_pointer_t<decltype(typed)>*;
    return Blas(handle, "cublasGemmEx", compute)
        .gemm(op_a, op_b, m, n, k, In(alpha), In(a), lda, In(b), ldb, In(beta), decltype(typed)(c), ldc);
  });
}

KB_EXPORT cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, Op op_a, Op op_b, int m, int n, int k,
                                             const void* alpha, const void* const* a, cudaDataType a_type,
                                             int lda, const void* const* b, cudaDataType b_type, int ldb,
                                             const void* beta, void* const* c, cudaDataType c_type, int ldc,
                                             int count, cublasComputeType_t compute, cublasGemmAlgo_t) {
  return with_type("cublasGemmBatchedEx", a_type, b_type, c_type, [&](auto* typed) {
    using T = std::remove_pointer_t<decltype(typed)>;
    return Blas(handle, "cublasGemmBatchedEx", compute)
        .gemmBatched(op_a, op_b, m, n, k, static_cast<const T*>(alpha), reinterpret_cast<const T* const*>(a),
                     lda, reinterpret_cast<const T* const*>(b), ldb, static_cast<const T*>(beta),
                     reinterpret_cast<T* const*>(c), ldc, count);
  });
}

KB_EXPORT cublasStatus_t cublasCreate(cublasHandle_t* out) {
  return create_handle(out), CUBLAS_STATUS_SUCCESS;
}
// Its manual says that it calls cudaDeviceSynchronize.
KB_EXPORT cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  Call call;
  synchronize_device();
  return delete &handle_of(handle), CUBLAS_STATUS_SUCCESS;
}
KB_EXPORT cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return handle_of(handle).stream = stream, CUBLAS_STATUS_SUCCESS;
}
KB_EXPORT cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return *stream = handle_of(handle).stream, CUBLAS_STATUS_SUCCESS;
}
KB_EXPORT cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return handle_of(handle).math_mode = mode, CUBLAS_STATUS_SUCCESS;
}

KB_EXPORT cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  handle_of(handle).scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE;
  return CUBLAS_STATUS_SUCCESS;
}
