// Includes the file KB_ROUTINES for floats, and again for doubles. There T is the type of the elements.
#define KB_TYPED(library, name) library##S##name
#define BLAS(name) KB_OPENBLAS(cblas_s##name)
#define LAPACK(name) KB_OPENBLAS(LAPACKE_s##name)
namespace kb::floats {
using T = float;
#include KB_ROUTINES
}  // namespace kb::floats
#undef KB_TYPED
#undef BLAS
#undef LAPACK

#define KB_TYPED(library, name) library##D##name
#define BLAS(name) KB_OPENBLAS(cblas_d##name)
#define LAPACK(name) KB_OPENBLAS(LAPACKE_d##name)
namespace kb::doubles {
using T = double;
#include KB_ROUTINES
}  // namespace kb::doubles
#undef KB_TYPED
#undef BLAS
#undef LAPACK
#undef KB_ROUTINES
