// The matrix product behind every form of GEMM and cuBLASLt: d = epilogue(alpha * a * b + beta * c).
#pragma once
#include "libraries/openblas.h"

namespace kb {

// Each of a batch of matrices. One with no address is left out.
struct Matrix {
  const void* start = nullptr;
  cudaDataType type = CUDA_R_32F;
  s64 rows = 1, columns = 1, leading = 1;
  s64 step = 0;            // To the next of the batch, in elements.
  bool is_listed = false;  // Then `start` has a pointer to each of the batch.
  bool by_row = false, is_conjugated = false, may_be_on_host = false;

  Matrix after(Op op) const;
  Operand operand(Use use) const;
};

enum class Activation { none, relu, gelu };

struct Epilogue {
  Matrix alphas = {}, betas = {}, bias = {};  // One for each row of the result.
  Matrix scale_a = {}, scale_b = {}, scale_c = {}, scale_d = {};
  Activation activation = Activation::none;
  Matrix before_activation = {}, largest = {};  // Further results.
};

struct Matmul {
  Matrix a, b, c, d;
  Scalar alpha, beta;
  int count;
  cublasComputeType_t compute;
  std::optional<Epilogue> epilogue = {};
};

// The type of alpha and beta that goes with these.
cudaDataType scale_type(cublasComputeType_t compute, cudaDataType result);
bool is_valid(const Matmul& matmul);
void refuse_odd_types(const std::string& call, const Matmul& matmul);
cublasStatus_t multiply(BlasCall& call, const Matmul& matmul, bool waits = false);

}  // namespace kb
