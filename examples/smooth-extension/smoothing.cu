#include <ATen/core/Tensor.h>
#include <Python.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

constexpr int kWidth = 128;

// Each element becomes the mean of itself and its two neighbours. A block takes one row.
__global__ void smooth_rows(float* rows) {
  __shared__ float row[kWidth];
  const int i = threadIdx.x;
  row[i] = rows[blockIdx.x * kWidth + i];
  const float sum = row[(i + kWidth - 1) % kWidth] + row[i] + row[(i + 1) % kWidth];
  rows[blockIdx.x * kWidth + i] = sum / 3;
}

at::Tensor smooth(const at::Tensor& x) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) == kWidth, "each row must have ", kWidth, " elements");
  at::Tensor y = x.clone(at::MemoryFormat::Contiguous);
  smooth_rows<<<y.size(0), kWidth, 0, c10::cuda::getCurrentCUDAStream()>>>(y.data_ptr<float>());
  return y;
}

TORCH_LIBRARY(smoothing, library) { library.def("smooth", smooth); }

// The module is empty. Importing it registers torch.ops.smoothing.smooth.
PyMODINIT_FUNC PyInit_smoothing() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "smoothing"};
  return PyModule_Create(&module);
}
