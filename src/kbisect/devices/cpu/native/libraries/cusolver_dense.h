// cuSOLVER's dense routines, on LAPACK. See precisions.h.

KB_DENSE_WORKSPACE(potrf, Fill, int, T*, int)
KB_CUSOLVER(potrf)(cusolverDnHandle_t handle, Fill fill, int n, T* a, int lda, T*, int, int* info) {
  return on_lapack(handle, info, {triangle(a, fill, n, lda, kUpdated)},
                   [=] { return LAPACK(potrf)(LAPACK_COL_MAJOR, lapack(fill), n, storage(a), lda); });
}

KB_CUSOLVER(potrs)
(cusolverDnHandle_t handle, Fill fill, int n, int width, const T* a, int lda, T* b, int ldb, int* info) {
  return on_lapack(handle, info, {triangle(a, fill, n, lda, kRead), matrix(b, n, width, ldb, kUpdated)}, [=] {
    return LAPACK(potrs)(LAPACK_COL_MAJOR, lapack(fill), n, width, storage(a), lda, storage(b), ldb);
  });
}

KB_DENSE_WORKSPACE(getrf, int, int, T*, int)
KB_CUSOLVER(getrf)(cusolverDnHandle_t handle, int m, int n, T* a, int lda, T*, int* pivots, int* info) {
  Operand rows = elements(pivots, pivots ? std::min(m, n) : 0, kWritten);
  return on_lapack(handle, info, {matrix(a, m, n, lda, kUpdated), rows},
                   [=] { return factor_lu(m, n, a, lda, pivots); });
}

KB_CUSOLVER(getrs)
(cusolverDnHandle_t handle, Op op, int n, int width, const T* a, int lda, const int* pivots, T* b, int ldb,
 int* info) {
  if (n < 0 || width < 0 || lda < n || ldb < n) return CUSOLVER_STATUS_INVALID_VALUE;
  return on_lapack(handle, info, {}, [=] { return solve_lu(op, n, width, a, lda, pivots, b, ldb), 0; });
}

KB_DENSE_WORKSPACE(geqrf, int, int, T*, int)
KB_CUSOLVER(geqrf)(cusolverDnHandle_t handle, int m, int n, T* a, int lda, T* tau, T*, int, int* info) {
  return on_lapack(handle, info, {matrix(a, m, n, lda, kUpdated), elements(tau, std::min(m, n), kWritten)},
                   [=] { return LAPACK(geqrf)(LAPACK_COL_MAJOR, m, n, storage(a), lda, storage(tau)); });
}

KB_DENSE_WORKSPACE(orgqr, int, int, int, const T*, int, const T*)
KB_CUSOLVER(orgqr)
(cusolverDnHandle_t handle, int m, int n, int k, T* a, int lda, const T* tau, T*, int, int* info) {
  if (n > m || k > n) return CUSOLVER_STATUS_INVALID_VALUE;
  Operands operands{matrix(a, m, k, lda, kRead), elements(tau, k, kRead), matrix(a, m, n, lda, kWritten)};
  return on_lapack(handle, info, operands,
                   [=] { return LAPACK(orgqr)(LAPACK_COL_MAJOR, m, n, k, storage(a), lda, storage(tau)); });
}

KB_DENSE_WORKSPACE(ormqr, cublasSideMode_t, Op, int, int, int, const T*, int, const T*, const T*, int)
KB_CUSOLVER(ormqr)
(cusolverDnHandle_t handle, cublasSideMode_t side, Op op, int m, int n, int k, const T* a, int lda,
 const T* tau, T* c, int ldc, T*, int, int* info) {
  bool left = side == CUBLAS_SIDE_LEFT;
  if (k > (left ? m : n)) return CUSOLVER_STATUS_INVALID_VALUE;
  Operands operands{matrix(a, left ? m : n, k, lda, kRead), elements(tau, k, kRead),
                    matrix(c, m, n, ldc, kUpdated)};
  return on_lapack(handle, info, operands, [=] {
    return LAPACK(ormqr)(LAPACK_COL_MAJOR, left ? 'L' : 'R', lapack(op), m, n, k, storage(a), lda,
                         storage(tau), storage(c), ldc);
  });
}

KB_DENSE_WORKSPACE(syevd, cusolverEigMode_t, Fill, int, const T*, int, const T*)
KB_CUSOLVER(syevd)
(cusolverDnHandle_t handle, cusolverEigMode_t mode, Fill fill, int n, T* a, int lda, T* values, T*, int,
 int* info) {
  bool has_vectors = mode == CUSOLVER_EIG_MODE_VECTOR;
  Operands operands{triangle(a, fill, n, lda, kUpdated), matrix(a, n, has_vectors * n, lda, kWritten),
                    elements(values, n, kWritten)};
  return on_lapack(handle, info, operands, [=] {
    return LAPACK(syevd)(LAPACK_COL_MAJOR, has_vectors ? 'V' : 'N', lapack(fill), n, storage(a), lda,
                         storage(values));
  });
}
