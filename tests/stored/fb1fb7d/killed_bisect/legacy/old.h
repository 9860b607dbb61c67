// Unused.
