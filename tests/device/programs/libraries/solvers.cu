// cuSOLVER's answers, multiplied out with plain loops.
#define DISABLE_CUSOLVER_DEPRECATED
#include <cusolverDn.h>
#include <cusolverSp_LOWLEVEL_PREVIEW.h>

#include <algorithm>
#include <numeric>

#include "systems.h"

cusolverDnHandle_t dn;
cusolverSpHandle_t sp;
cusparseMatDescr_t general;
constexpr int kWork = 1 << 17;
double *work, *b;
int* info;

double* copy(const double* from, int count) { return filled(std::vector<double>(from, from + count)); }

void check_cholesky_and_lu() {
  System a, skewed(20);
  for (auto fill : {CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER}) {
    double *f = copy(a.dense, n * n), *x = copy(b, n);
    f[fill == CUBLAS_FILL_MODE_LOWER ? n : 1] = NAN;
    int size;
    CHECK(!cusolverDnDpotrf_bufferSize(dn, fill, n, f, n, &size) && size <= kWork);
    CHECK(!cusolverDnDpotrf(dn, fill, n, f, n, work, size, info) &&
          !cusolverDnDpotrs(dn, fill, n, 1, f, n, x, n, info));
    CHECK(is_product(a, x, b) && *info == 0);
  }
  float* indefinite = filled<float>({1, 2, 2, 1});
  CHECK(!cusolverDnSpotrf(dn, CUBLAS_FILL_MODE_LOWER, 2, indefinite, 2, (float*)work, kWork, info));
  finish();
  CHECK(*info == 2);
  for (int* pivots : {managed<int>(n), (int*)nullptr}) {
    double *f = copy(skewed.dense, n * n), *x = copy(b, n);
    CHECK(!cusolverDnDgetrf(dn, n, n, f, n, work, pivots, info));
    CHECK(!cusolverDnDgetrs(dn, CUBLAS_OP_T, n, 1, f, n, pivots, x, n, info));
    CHECK(is_product([&](int i, int j) { return skewed(j, i); }, x, b));
  }
}

void check_qr_and_eigenvalues() {
  System a(3), symmetric;
  double *f = copy(a.dense, n * n), *tau = managed<double>(n), *x = copy(b, n);
  CHECK(!cusolverDnDgeqrf(dn, n, n, f, n, tau, work, kWork, info));
  CHECK(!cusolverDnDormqr(dn, CUBLAS_SIDE_LEFT, CUBLAS_OP_T, n, 1, n, f, n, tau, x, n, work, kWork, info));
  finish();
  double *q = copy(f, n * n), *last = f + (n - 1) * n;
  CHECK(!cusolverDnDorgqr(dn, n, n, n, q, n, tau, work, kWork, info));
  auto in_q = [&](int i, int j) { return q[j * n + i]; };
  CHECK(is_product(in_q, x, b) && is_product(in_q, last, a.dense + (n - 1) * n));

  double *vectors = copy(symmetric.dense, n * n), *values = managed<double>(n);
  CHECK(!cusolverDnDsyevd(dn, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_UPPER, n, vectors, n, values, work,
                          kWork, info));
  finish();
  for (int i = 0; i < n; i++) {
    double* v = vectors + i * n;
    CHECK(is_product([&](int p, int j) { return symmetric(p, j) / values[i]; }, v, v));
    CHECK(near(std::inner_product(v, v + n, v, 0.), 1));
  }
}

void check_sparse_solvers() {
  System a, skewed(20);
  auto check = [](auto solver, const System& s) {
    double* x = managed<double>(n);
    int singularity = 0;
    CHECK(!solver(sp, n, s.count, general, s.values, s.starts, s.columns, b, 1e-12, 0, x, &singularity));
    CHECK(singularity == -1 && is_product(s, x, b));
  };
  check(cusolverSpDcsrlsvchol, a), check(cusolverSpDcsrlsvcholHost, a);
  check(cusolverSpDcsrlsvqr, skewed), check(cusolverSpDcsrlsvqrHost, skewed),
      check(cusolverSpDcsrlsvluHost, skewed);

  // The factors outlive the matrix.
  csrcholInfo_t cholesky;
  double* x = managed<double>(n);
  size_t own, size;
  int position = 0;
  CHECK(!cusolverSpCreateCsrcholInfo(&cholesky));
  CHECK(!cusolverSpXcsrcholAnalysis(sp, n, a.count, general, a.starts, a.columns, cholesky));
  CHECK(!cusolverSpDcsrcholBufferInfo(sp, n, a.count, general, a.values, a.starts, a.columns, cholesky, &own,
                                      &size));
  CHECK(!cusolverSpDcsrcholFactor(sp, n, a.count, general, a.values, a.starts, a.columns, cholesky, work));
  CHECK(!cusolverSpDcsrcholZeroPivot(sp, cholesky, 1e-12, &position) && position == -1);
  a.values[0] = NAN;
  CHECK(!cusolverSpDcsrcholSolve(sp, n, b, x, cholesky, work) && is_product(a, x, b));
  CHECK(!cusolverSpDestroyCsrcholInfo(cholesky));

  csrqrInfoHost_t qr;
  const System& s = skewed;
  CHECK(!cusolverSpCreateCsrqrInfoHost(&qr));
  CHECK(!cusolverSpXcsrqrAnalysisHost(sp, n, n, s.count, general, s.starts, s.columns, qr));
  CHECK(!cusolverSpDcsrqrBufferInfoHost(sp, n, n, s.count, general, s.values, s.starts, s.columns, qr, &own,
                                        &size));
  CHECK(!cusolverSpDcsrqrSetupHost(sp, n, n, s.count, general, s.values, s.starts, s.columns, 2, qr));
  CHECK(!cusolverSpDcsrqrFactorHost(sp, n, n, s.count, nullptr, nullptr, qr, work));
  CHECK(!cusolverSpDcsrqrSolveHost(sp, n, n, copy(b, n), x, qr, work));
  CHECK(is_product([&](int i, int j) { return s(i, j) - 2 * (i == j); }, x, b));
}

void check_orderings() {
  for (auto order : {cusolverSpXcsrsymrcmHost, cusolverSpXcsrsymamdHost}) {
    System a(2), moved(2);
    int p[n], q[n] = {1, 2, 0, 5, 3, 4}, map[n * n], is_symmetric = 0;
    auto look = [&](const System& s) {
      CHECK(!cusolverSpXcsrissymHost(sp, n, s.count, general, s.starts, s.starts + 1, s.columns,
                                     &is_symmetric));
      return is_symmetric;
    };
    CHECK(!order(sp, n, a.count, general, a.starts, a.columns, p) && std::is_permutation(p, p + n, q));
    std::iota(map, map + a.count, 0);
    CHECK(!cusolverSpXcsrpermHost(sp, n, n, a.count, general, moved.starts, moved.columns, p, q, map, work));
    for (int i = 0; i < n; i++)
      for (int at = moved.starts[i]; at < moved.starts[i + 1]; at++)
        CHECK(a.values[map[at]] == a(p[i], q[moved.columns[at]]));
    CHECK(moved.starts[n] == a.count && look(a));
    a.columns[1] = 2;
    CHECK(!look(a));
  }
}

int main() {
  CHECK(!cusolverDnCreate(&dn) && !cusolverSpCreate(&sp) && !cusparseCreateMatDescr(&general));
  work = managed<double>(kWork), b = numbers<double>(n), info = managed<int>(1);
  check_cholesky_and_lu();
  check_qr_and_eigenvalues();
  check_sparse_solvers();
  check_orderings();
  std::puts("right");
}
