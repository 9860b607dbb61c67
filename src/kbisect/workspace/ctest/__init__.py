"""The tests that a CMake project registers."""
