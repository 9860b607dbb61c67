// cuSOLVER's dense handle. Its routines are refused by name.
#include <cusolverDn.h>

#include "libraries/library.h"

KB_EXPORT cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* out) {
  return kb::create_handle(out), CUSOLVER_STATUS_SUCCESS;
}
KB_EXPORT cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  return delete &kb::handle_of(handle), CUSOLVER_STATUS_SUCCESS;
}
KB_EXPORT cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  return kb::handle_of(handle).stream = stream, CUSOLVER_STATUS_SUCCESS;
}
