"""From a failing CUDA test to the kernel responsible and a verified patch."""
