"""The CPU device: an unmodified CUDA program, its PTX executed on the processor."""
