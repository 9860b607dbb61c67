// One small matrix, dense and sparse. It is symmetric and positive definite, unless it is skewed.
#pragma once
#include "numbers.h"

constexpr int n = 6;

struct System {
  explicit System(double skew = 0, int base = 0) {
    for (int i = 0; i < n; i++) {
      for (int j = 0; j < n; j++) {
        if (i != j && std::abs(i - j) != 1 && std::abs(i - j) != 3) continue;
        dense[j * n + i] = values[count] = i == j ? 9 + i : 1 + (i + j) % 2 * 0.5 + skew * (i < j);
        rows[count] = i + base, columns[count++] = j + base;
      }
      starts[0] = base, starts[i + 1] = count + base;
    }
  }
  double operator()(int i, int j) const { return dense[j * n + i]; }
  int count = 0, *starts = managed<int>(n + 1), *rows = managed<int>(n * n), *columns = managed<int>(n * n);
  double *dense = managed<double>(n * n), *values = managed<double>(n * n);
};

// Is `y` the product of the matrix and `x`?
template <class Matrix>
bool is_product(const Matrix& a, const double* x, const double* y) {
  finish();
  for (int i = 0; i < n; i++) {
    double sum = 0;
    for (int j = 0; j < n; j++) sum += a(i, j) * x[j];
    if (!near(sum, y[i], 1e-9)) return false;
  }
  return true;
}
