"""Reading code: syntax trees, diffs, symbols, PTX and fatbins."""
