// The scripted project's kernels are in memory. A patch may reach only a file that exists.
