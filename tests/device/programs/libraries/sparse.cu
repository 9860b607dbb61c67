// cuSPARSE against plain loops.
#define DISABLE_CUSPARSE_DEPRECATED
#include <cusparse.h>

#include "systems.h"

constexpr auto kPlain = CUSPARSE_OPERATION_NON_TRANSPOSE, kFlipped = CUSPARSE_OPERATION_TRANSPOSE;
constexpr auto kInt = CUSPARSE_INDEX_32I;
constexpr auto kBase = CUSPARSE_INDEX_BASE_ONE;
constexpr auto kType = CUDA_R_64F;
cusparseHandle_t handle;
void* buffer;

cusparseDnVecDescr_t dense(double* values) {
  cusparseDnVecDescr_t made;
  CHECK(!cusparseCreateDnVec(&made, n, values, kType));
  return made;
}

cusparseSpMatDescr_t csr(const System& a) {
  cusparseSpMatDescr_t made;
  CHECK(!cusparseCreateCsr(&made, n, n, a.count, a.starts, a.columns, a.values, kInt, kInt, kBase, kType));
  return made;
}

void check_products() {
  System a(2, 1), t;
  CHECK(!cusparseCsr2cscEx2(handle, n, n, a.count, a.values, a.starts, a.columns, t.values, t.starts, t.rows,
                            kType, CUSPARSE_ACTION_NUMERIC, kBase, CUSPARSE_CSR2CSC_ALG1, buffer));
  finish();
  cusparseSpMatDescr_t csc, coo;
  CHECK(!cusparseCreateCsc(&csc, n, n, a.count, t.starts, t.rows, t.values, kInt, kInt, kBase, kType));
  auto wide = [&](int* from) { return filled(std::vector<int64_t>(from, from + a.count)); };
  CHECK(!cusparseCreateCoo(&coo, n, n, a.count, wide(a.rows), wide(a.columns), a.values, CUSPARSE_INDEX_64I,
                           kBase, kType));
  cusparseSetPointerMode(handle, CUSPARSE_POINTER_MODE_DEVICE);
  for (cusparseSpMatDescr_t each : {csr(a), csc, coo})
    for (auto op : {kPlain, kFlipped}) {
      double *x = numbers<double>(n), *y = filled(std::vector<double>(n, NAN)),
             *factors = filled<double>({2, 0, 3});
      for (double* beta : {factors + 1, factors + 2})
        CHECK(!cusparseSpMV(handle, op, factors, each, dense(x), beta, dense(y), kType,
                            CUSPARSE_SPMV_ALG_DEFAULT, buffer));
      CHECK(is_product([&](int i, int j) { return 8 * (op == kPlain ? a(i, j) : a(j, i)); }, x, y));
    }
  cusparseSetPointerMode(handle, CUSPARSE_POINTER_MODE_HOST);
}

void check_triangles() {
  System a(2, 1);
  for (int mode = 0; mode < 8; mode++) {
    auto fill = mode & 1 ? CUSPARSE_FILL_MODE_UPPER : CUSPARSE_FILL_MODE_LOWER;
    auto diagonal = mode & 2 ? CUSPARSE_DIAG_TYPE_UNIT : CUSPARSE_DIAG_TYPE_NON_UNIT;
    auto op = mode & 4 ? kFlipped : kPlain;
    auto any = CUSPARSE_SPSV_ALG_DEFAULT;
    cusparseSpMatDescr_t triangle = csr(a);
    cusparseSpSVDescr_t plan;
    double *b = numbers<double>(n), *x = managed<double>(n), alpha = 2;
    size_t size;
    CHECK(!cusparseSpMatSetAttribute(triangle, CUSPARSE_SPMAT_FILL_MODE, &fill, sizeof fill));
    CHECK(!cusparseSpMatSetAttribute(triangle, CUSPARSE_SPMAT_DIAG_TYPE, &diagonal, sizeof diagonal));
    CHECK(!cusparseSpSV_createDescr(&plan));
    CHECK(
        !cusparseSpSV_bufferSize(handle, op, &alpha, triangle, dense(b), dense(x), kType, any, plan, &size));
    CHECK(!cusparseSpSV_analysis(handle, op, &alpha, triangle, dense(b), dense(x), kType, any, plan, buffer));
    CHECK(!cusparseSpSV_solve(handle, op, &alpha, triangle, dense(b), dense(x), kType, any, plan));
    auto part = [&](int i, int j) {
      if (op == kFlipped) std::swap(i, j);
      return (i == j && mode & 2 ? 1 : (mode & 1 ? i <= j : i >= j) * a(i, j)) / alpha;
    };
    CHECK(is_product(part, x, b) && !cusparseSpSV_destroyDescr(plan));
  }
}

// The product of the factors equals the matrix wherever that has an entry.
void check_incomplete_lu() {
  System a(2, 1);
  cusparseMatDescr_t descriptor;
  csrilu02Info_t info;
  CHECK(!cusparseCreateMatDescr(&descriptor) && !cusparseSetMatIndexBase(descriptor, kBase));
  CHECK(!cusparseCreateCsrilu02Info(&info));
  int position;
  auto factor = [&] {
    auto policy = CUSPARSE_SOLVE_POLICY_NO_LEVEL;
    CHECK(!cusparseDcsrilu02_analysis(handle, n, a.count, descriptor, a.values, a.starts, a.columns, info,
                                      policy, buffer));
    CHECK(!cusparseDcsrilu02(handle, n, a.count, descriptor, a.values, a.starts, a.columns, info, policy,
                             buffer));
    return cusparseXcsrilu02_zeroPivot(handle, info, &position);
  };
  CHECK(!factor() && position == -1);
  double f[n][n] = {};
  for (int at = 0; at < a.count; at++) f[a.rows[at] - 1][a.columns[at] - 1] = a.values[at];
  for (int at = 0; at < a.count; at++) {
    int i = a.rows[at] - 1, j = a.columns[at] - 1;
    double sum = 0;
    for (int p = 0; p <= i && p <= j; p++) sum += (p == i ? 1 : f[i][p]) * f[p][j];
    CHECK(near(sum, a(i, j), 1e-12));
  }
  a.values[0] = 0;
  CHECK(factor() == CUSPARSE_STATUS_ZERO_PIVOT && position == 1 && !cusparseDestroyCsrilu02Info(info));
}

void check_scatter_and_gather() {
  double *values = filled<double>({7, 8}), *y = managed<double>(n), *z = filled<double>({1, 2, 3, 4, 5, 6});
  cusparseSpVecDescr_t x;
  CHECK(!cusparseCreateSpVec(&x, n, 2, filled<int>({5, 2}), values, kInt, kBase, kType));
  CHECK(!cusparseScatter(handle, x, dense(y)) && !cusparseGather(handle, dense(z), x));
  finish();
  CHECK(y[4] == 7 && y[1] == 8 && y[2] == 0 && values[0] == 5 && values[1] == 2);
}

int main() {
  CHECK(!cusparseCreate(&handle) && !cudaMalloc(&buffer, 1 << 20));
  check_products();
  check_triangles();
  check_incomplete_lu();
  check_scatter_and_gather();
  std::puts("right");
}
