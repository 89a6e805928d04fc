"""A fit's DataTree, and all that is computed from it."""
