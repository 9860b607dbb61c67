// The LU factorization that cuBLAS and cuSOLVER share. In both, a null list of pivots turns pivoting off.
#pragma once
#include <algorithm>

#include "libraries/openblas.h"

#define KB_ROUTINES "libraries/lu_routines.h"
#include "libraries/precisions.h"
