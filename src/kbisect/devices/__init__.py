"""What kernels run on: the CPU device, or a GPU here or under Slurm."""
