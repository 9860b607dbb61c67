// See lu.h and precisions.h.

// Returns LAPACK's `info`: the first step whose pivot is zero, or else 0.
inline int factor_lu(int m, int n, T* a, int lda, int* pivots) {
  if (!m || !n) return 0;
  if (pivots) return LAPACK(getrf)(LAPACK_COL_MAJOR, m, n, storage(a), lda, storage(pivots));
  // LAPACK always pivots.
  for (int step = 0; step < std::min(m, n); step++) {
    T* pivot = storage(a) + step * (lda + 1ll);
    if (*pivot == 0) return step + 1;
    int below = m - step - 1, right = n - step - 1;
    BLAS(scal)(below, 1 / *pivot, pivot + 1, 1);
    BLAS(ger)(CblasColMajor, below, right, -1, pivot + 1, 1, pivot + lda, lda, pivot + lda + 1, lda);
  }
  return 0;
}

inline void solve_lu(Op op, int n, int width, const T* a, int lda, const int* pivots, T* b, int ldb) {
  Operand given_rows = elements(pivots, pivots ? n : 0, kRead);
  if (!n || !uses({matrix(a, n, n, lda, kRead), given_rows, matrix(b, n, width, ldb, kUpdated)})) return;
  std::vector<int> rows(n);
  for (int i = 0; i < n; i++) {
    rows[i] = pivots ? storage(pivots)[i] : i + 1;
    if (rows[i] < 1 || rows[i] > n) return report_bad_operand();
  }
  LAPACK(getrs)(LAPACK_COL_MAJOR, lapack(op), n, width, storage(a), lda, rows.data(), storage(b), ldb);
}
