// faults CALL FAULT: one library call whose input is produced on another stream, or is too short, or
// unwritten. faults NAME: one other misuse.
#define DISABLE_CUSOLVER_DEPRECATED
#include <cublasLt.h>
#include <cublasXt.h>
#include <cufftXt.h>
#include <cusolverDn.h>
#include <cusolverRf.h>
#include <cusolverSp.h>
#include <cusparse.h>

#include <functional>
#include <map>
#include <string>

#include "numbers.h"

constexpr auto N = CUBLAS_OP_N;
constexpr int kBytes = 64;  // Each call reads just so many of `in`.
cudaStream_t stream;
cublasHandle_t blas;
float *in, *out, one = 1, zero = 0;

__global__ void produce(float* values, int count) {
  for (int i = 0; i < count; i++) values[i] = 1;
}

void matmul(cublasLtMatmulDescAttributes_t attribute = CUBLASLT_MATMUL_DESC_EPILOGUE,
            int value = CUBLASLT_EPILOGUE_BIAS, int order = CUBLASLT_ORDER_COL) {
  cublasLtHandle_t lt;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t square;
  cublasLtCreate(&lt);
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &in, sizeof in);
  cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 16, 16, 16);
  cublasLtMatrixLayoutSetAttribute(square, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
  float* x = numbers<float>(256);
  cublasLtMatmul(lt, operation, &one, x, square, x, square, &zero, out, square, out, square, nullptr, nullptr,
                 0, stream);
}

void multiply_sparse(int column) {
  cusparseHandle_t handle;
  cusparseSpMatDescr_t a;
  cusparseDnVecDescr_t x, y;
  cusparseCreate(&handle), cusparseSetStream(handle, stream);
  cusparseCreateCoo(&a, 1, 16, 1, filled<int>({0}), filled<int>({column}), filled<float>({1}),
                    CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
  cusparseCreateDnVec(&x, 16, in, CUDA_R_32F), cusparseCreateDnVec(&y, 1, out, CUDA_R_32F);
  cusparseSpMV(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, x, &zero, y, CUDA_R_32F,
               CUSPARSE_SPMV_ALG_DEFAULT, nullptr);
}

void solve_indefinite() {
  cusolverSpHandle_t handle;
  cusparseMatDescr_t general;
  int singularity;
  cusolverSpCreate(&handle), cusparseCreateMatDescr(&general);
  cusolverSpScsrlsvchol(handle, 2, 4, general, filled<float>({1, 2, 2, 1}), filled<int>({0, 2, 4}),
                        filled<int>({0, 1, 0, 1}), in, 0, 0, out, &singularity);
}

// The legacy header cannot be included beside the other.
#undef cublasSscal
extern "C" void cublasSscal(int, float, float*, int);

// Transforms every other element, from `first` on.
void transform_alternate(float* first, cudaStream_t on) {
  cufftHandle plan;
  int size = 4;
  cufftPlanMany(&plan, 1, &size, &size, 2, 8, &size, 2, 8, CUFFT_C2C, 1), cufftSetStream(plan, on);
  cufftExecC2C(plan, (cufftComplex*)first, (cufftComplex*)first, CUFFT_FORWARD);
}

int main(int count, char** words) {
  std::string fault = count > 2 ? words[2] : "";
  int size = kBytes - 4 * (fault == "overrun");
  cudaStream_t other;
  cudaStreamCreate(&stream), cudaStreamCreate(&other);
  cublasCreate(&blas), cublasSetStream(blas, stream);
  cudaMalloc(&in, size), cudaMalloc(&out, 1024);
  produce<<<1, 1, 0, other>>>(in, size / 4 - (fault == "unwritten"));
  if (fault != "no-wait") cudaStreamSynchronize(other);
  cufftHandle plan;
  cusolverDnHandle_t solver;
  cusolverRfHandle_t refactoring;
  auto f16 = CUDA_R_16F;
  std::map<std::string, std::function<void()>> cases{
      {"cublasSgemmEx",
       [] {
         cublasSgemmEx(blas, N, N, 4, 4, 8, &one, in, CUDA_R_16F, 4, in, CUDA_R_16F, 8, &zero, out,
                       CUDA_R_32F, 4);
       }},
      {"cublasSgemmBatched",
       [] {
         float **ins = filled<float*>({in, in + 12}), **outs = filled<float*>({out, out + 4});
         cublasSgemmBatched(blas, N, N, 2, 2, 2, &one, ins, 2, ins, 2, &zero, outs, 2, 2);
       }},
      {"cublasSgemmStridedBatched",
       [] { cublasSgemmStridedBatched(blas, N, N, 2, 2, 2, &one, in, 2, 4, in, 2, 0, &zero, out, 2, 4, 4); }},
      {"cublasLtMatmul", [] { matmul(); }},
      {"cufftExecR2C",
       [&] {
         cufftPlan2d(&plan, 4, 4, CUFFT_R2C), cufftSetStream(plan, stream);
         cufftExecR2C(plan, in, (cufftComplex*)out);
       }},
      {"cusparseSpMV", [] { multiply_sparse(15); }},
      {"cusolverDnSpotrf",
       [&] {
         cusolverDnCreate(&solver), cusolverDnSetStream(solver, stream);
         cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 4, in, 4, out, 256, managed<int>(1));
       }},
      {"interleaved", [&] { transform_alternate(in, stream), transform_alternate(in + 2, other); }},
      {"other-triangle",
       [&] {
         cublasSsyrk(blas, CUBLAS_FILL_MODE_LOWER, N, 2, 2, &one, in, 2, &zero, out, 2);
         produce<<<1, 1, 0, other>>>(out + 2, 1);
       }},
      {"early-use", [&] { matmul(), produce<<<1, 1, 0, other>>>(out + 255, 1); }},
      {"host-scalar",
       [] { cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE), cublasSscal_v2(blas, 1, &one, in, 1); }},
      {"host-list", [] { cublasSgemmBatched(blas, N, N, 1, 1, 1, &one, &in, 1, &in, 1, &zero, &out, 1, 1); }},
      {"bad-column", [] { multiply_sparse(16); }},
      {"attribute", [] { matmul(CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_T); }},
      {"epilogue", [] { matmul(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DGELU_BGRAD); }},
      {"order", [] { matmul(CUBLASLT_MATMUL_DESC_TRANSA, N, CUBLASLT_ORDER_COL32); }},
      {"types",
       [&] { cublasSgemmEx(blas, N, N, 1, 1, 1, &one, in, f16, 1, in, CUDA_R_32F, 1, &zero, out, f16, 1); }},
      {"fft-gpus", [&] { cufftCreate(&plan), cufftXtSetGPUs(plan, 2, &size); }},
      {"xt", [&] { cublasXtSetCpuRatio(nullptr, CUBLASXT_GEMM, CUBLASXT_FLOAT, 1); }},
      {"indefinite", solve_indefinite},
      {"legacy", [] { cublasSscal(1, 2, in, 1); }},
      {"refactoring", [&] { cusolverRfCreate(&refactoring); }},
  };
  cases.at(words[1])();
  cudaDeviceSynchronize();
}
