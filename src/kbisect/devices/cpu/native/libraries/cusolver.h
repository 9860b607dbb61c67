// What cuSOLVER's stand-ins share.
#pragma once
#include <cusolverDn.h>

#include "libraries/library.h"

namespace kb {

using SolverCall = CallOf<cusolverStatus_t, CUSOLVER_STATUS_NOT_INITIALIZED, CUSOLVER_STATUS_INVALID_VALUE,
                          CUSOLVER_STATUS_EXECUTION_FAILED>;

}  // namespace kb
