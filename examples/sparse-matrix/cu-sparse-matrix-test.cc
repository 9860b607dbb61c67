#include <cassert>
#include <cmath>
#include <cstdio>
#include <random>

#include "cu-matrix.h"

static std::minstd_rand generator;

static float Uniform() { return generator() % 2001 / 1000.f - 1; }

static void AssertEqual(float a, float b, float tolerance) {
  assert(std::fabs(a - b) <= tolerance * (std::fabs(a) + std::fabs(b)));
}

static std::vector<Entry> RandomEntries(int rows, int cols) {
  std::vector<Entry> entries;
  for (int i = 0; i < rows * cols; i++)
    if (generator() % 4 == 0) entries.push_back({i / cols, i % cols, Uniform()});
  return entries;
}

static void TestTraceMatSmat(int rows, int cols) {
  std::vector<float> values(rows * cols);
  for (float& value : values) value = Uniform();
  CuMatrix dense(rows, cols, values);
  CuSparseMatrix sparse(cols, rows, RandomEntries(cols, rows));

  float reference = TraceMatMat(dense, CuMatrix(sparse));
  float trace = TraceMatSmat(dense, sparse);
  AssertEqual(reference, trace, 1e-4);
}

static void TestFrobeniusNorm(int rows, int cols) {
  std::vector<Entry> entries = RandomEntries(rows, cols);
  float want = 0, got = 0;
  for (const Entry& entry : entries) want += entry.value * entry.value;
  for (float norm : CuMatrix(CuSparseMatrix(rows, cols, entries)).RowNorms()) got += norm * norm;
  AssertEqual(got, want, 1e-4);
}

int main() {
  TestTraceMatSmat(38, 19);
  TestFrobeniusNorm(25, 90);
  std::puts("Tests succeeded.");
}
