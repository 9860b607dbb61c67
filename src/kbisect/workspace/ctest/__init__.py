"""The tests that a CMake or Meson project registers."""
