"""A fork server, which imports PyTorch once for many runs. harness/forks.py is the other side."""
