"""What the samplers of both models share: the chain driver, diagnostics, seeds and numba."""
