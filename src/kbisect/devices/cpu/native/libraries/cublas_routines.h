// cuBLAS's routines other than the matrix product, on OpenBLAS. See precisions.h.

KB_CUBLAS(asum_v2)(cublasHandle_t handle, int n, const T* x, int incx, T* out) {
  n = incx > 0 ? std::max(n, 0) : 0;
  return reduce(BlasCall(handle), out, {elements(x, n, kRead, incx)},
                [=] { return BLAS(asum)(n, storage(x), incx); });
}

KB_CUBLAS(nrm2_v2)(cublasHandle_t handle, int n, const T* x, int incx, T* out) {
  n = incx > 0 ? std::max(n, 0) : 0;
  return reduce(BlasCall(handle), out, {elements(x, n, kRead, incx)},
                [=] { return BLAS(nrm2)(n, storage(x), incx); });
}

KB_CUBLAS(dot_v2)(cublasHandle_t handle, int n, const T* x, int incx, const T* y, int incy, T* out) {
  n = std::max(n, 0);
  return reduce(BlasCall(handle), out, {elements(x, n, kRead, incx), elements(y, n, kRead, incy)},
                [=] { return BLAS(dot)(n, storage(x), incx, storage(y), incy); });
}

KB_CUBLAS(axpy_v2)(cublasHandle_t handle, int n, const T* alpha, const T* x, int incx, T* y, int incy) {
  BlasCall call(handle);
  n = std::max(n, 0);
  return call.run({elements(x, n, kRead, incx), elements(y, n, kUpdated, incy)},
                  [=, al = call.scalar(alpha)] {
                    BLAS(axpy)
                    (n, al, storage(x), incx, storage(y), incy);
                  });
}

KB_CUBLAS(copy_v2)(cublasHandle_t handle, int n, const T* x, int incx, T* y, int incy) {
  n = std::max(n, 0);
  return BlasCall(handle).run({elements(x, n, kRead, incx), elements(y, n, kWritten, incy)}, [=] {
    BLAS(copy)(n, storage(x), incx, storage(y), incy);
  });
}

KB_CUBLAS(scal_v2)(cublasHandle_t handle, int n, const T* alpha, T* x, int incx) {
  BlasCall call(handle);
  n = incx > 0 ? std::max(n, 0) : 0;
  return call.run({elements(x, n, kUpdated, incx)}, [=, al = call.scalar(alpha)] {
    BLAS(scal)(n, al, storage(x), incx);
  });
}

KB_CUBLAS(gemv_v2)
(cublasHandle_t handle, Op op, int m, int n, const T* alpha, const T* a, int lda, const T* x, int incx,
 const T* beta, T* y, int incy) {
  if (!incx || !incy) return CUBLAS_STATUS_INVALID_VALUE;
  if (!m || !n) return CUBLAS_STATUS_SUCCESS;
  BlasCall call(handle);
  Scalar al = call.scalar(alpha), be = call.scalar(beta);
  auto [outputs, inputs] = op == CUBLAS_OP_N ? std::pair(m, n) : std::pair(n, m);
  Operand out = weighted(elements(y, outputs, kUpdated, incy), be);
  return call.run({matrix(a, m, n, lda, kRead), elements(x, inputs, kRead, incx), out}, [=] {
    BLAS(gemv)(CblasColMajor, blas(op), m, n, al, storage(a), lda, storage(x), incx, be, storage(y), incy);
  });
}

KB_CUBLAS(ger_v2)
(cublasHandle_t handle, int m, int n, const T* alpha, const T* x, int incx, const T* y, int incy, T* a,
 int lda) {
  BlasCall call(handle);
  Scalar al = call.scalar(alpha);
  return call.run({elements(x, m, kRead, incx), elements(y, n, kRead, incy), matrix(a, m, n, lda, kUpdated)},
                  [=] {
                    BLAS(ger)(CblasColMajor, m, n, al, storage(x), incx, storage(y), incy, storage(a), lda);
                  });
}

static Operand packed(const T* a, s64 n, Use use) { return elements(a, n * (n + 1) / 2, use); }

KB_CUBLAS(spmv_v2)
(cublasHandle_t handle, Fill fill, int n, const T* alpha, const T* a, const T* x, int incx, const T* beta,
 T* y, int incy) {
  BlasCall call(handle);
  Scalar al = call.scalar(alpha), be = call.scalar(beta);
  Operand out = weighted(elements(y, n, kUpdated, incy), be);
  return call.run({packed(a, n, kRead), elements(x, n, kRead, incx), out}, [=] {
    BLAS(spmv)(CblasColMajor, blas(fill), n, al, storage(a), storage(x), incx, be, storage(y), incy);
  });
}

KB_CUBLAS(spr_v2)(cublasHandle_t handle, Fill fill, int n, const T* alpha, const T* x, int incx, T* a) {
  BlasCall call(handle);
  Scalar al = call.scalar(alpha);
  return call.run({elements(x, n, kRead, incx), packed(a, n, kUpdated)}, [=] {
    BLAS(spr)(CblasColMajor, blas(fill), n, al, storage(x), incx, storage(a));
  });
}

KB_CUBLAS(tpmv_v2)
(cublasHandle_t handle, Fill fill, Op op, cublasDiagType_t diagonal, int n, const T* a, T* x, int incx) {
  return BlasCall(handle).run({packed(a, n, kRead), elements(x, n, kUpdated, incx)}, [=] {
    BLAS(tpmv)(CblasColMajor, blas(fill), blas(op), blas(diagonal), n, storage(a), storage(x), incx);
  });
}

KB_CUBLAS(syrk_v2)
(cublasHandle_t handle, Fill fill, Op op, int n, int k, const T* alpha, const T* a, int lda, const T* beta,
 T* c, int ldc) {
  BlasCall call(handle);
  Scalar al = call.scalar(alpha), be = call.scalar(beta);
  Operand in = op == CUBLAS_OP_N ? matrix(a, n, k, lda, kRead) : matrix(a, k, n, lda, kRead);
  return call.run({in, weighted(triangle(c, fill, n, ldc, kUpdated), be)}, [=] {
    BLAS(syrk)(CblasColMajor, blas(fill), blas(op), n, k, al, storage(a), lda, be, storage(c), ldc);
  });
}

KB_CUBLAS(trsm_v2)
(cublasHandle_t handle, cublasSideMode_t side, Fill fill, Op op, cublasDiagType_t diagonal, int m, int n,
 const T* alpha, const T* a, int lda, T* b, int ldb) {
  BlasCall call(handle);
  Scalar al = call.scalar(alpha);
  bool left = side == CUBLAS_SIDE_LEFT;
  Operand in = triangle(a, fill, left ? m : n, lda, kRead, diagonal != CUBLAS_DIAG_UNIT);
  return call.run({in, matrix(b, m, n, ldb, kUpdated)}, [=] {
    auto trsm = BLAS(trsm);
    trsm(CblasColMajor, left ? CblasLeft : CblasRight, blas(fill), blas(op), blas(diagonal), m, n, al,
         storage(a), lda, storage(b), ldb);
  });
}

KB_CUBLAS(getrfBatched)
(cublasHandle_t handle, int n, T* const a[], int lda, int* pivots, int* info, int count) {
  if (n < 0 || lda < n) return CUBLAS_STATUS_INVALID_VALUE;
  Operand all_pivots = elements(pivots, pivots ? s64(n) * count : 0, kWritten);
  return BlasCall(handle).run({elements(a, count, kRead), all_pivots, elements(info, count, kWritten)}, [=] {
    for (s64 i = 0; i < count && uses({matrix(storage(a)[i], n, n, lda, kUpdated)}); i++)
      storage(info)[i] = factor_lu(n, n, storage(a)[i], lda, pivots ? pivots + i * n : nullptr);
  });
}

KB_CUBLAS(getrsBatched)
(cublasHandle_t handle, Op op, int n, int width, const T* const a[], int lda, const int* pivots, T* const b[],
 int ldb, int* host_info, int count) {
  *host_info = n < 0 ? -2 : width < 0 ? -3 : lda < n ? -5 : ldb < n ? -8 : 0;
  if (*host_info) return CUBLAS_STATUS_INVALID_VALUE;
  return BlasCall(handle).run({elements(a, count, kRead), elements(b, count, kRead)}, [=] {
    for (s64 i = 0; i < count && !sticky_error(); i++)
      solve_lu(op, n, width, storage(a)[i], lda, pivots ? pivots + i * n : nullptr, storage(b)[i], ldb);
  });
}
