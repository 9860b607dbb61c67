"""The search for a patch on the CPU device, and its report."""
