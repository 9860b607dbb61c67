#pragma once

struct Entry {
  int row, col;
  float value;
};

// All pointers are on the device. Matrices are stored row by row.
void cuda_trace_dense(const float* a, const float* b, int rows, int cols, float* trace);
void cuda_trace_sparse(const float* a, int cols, const Entry* b, int count, float* trace);
void cuda_scatter(const Entry* entries, int count, float* dense, int cols);
void cuda_row_norms(const float* a, int rows, int cols, float* norms);
