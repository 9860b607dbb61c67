"""From a PTX kernel to steps that a whole warp takes at once, its lanes as vectors."""
