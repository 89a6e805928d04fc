"""Functions of the trace: densities, decisions, errors, checks and effects."""
