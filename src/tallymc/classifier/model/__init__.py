"""The priors and the PyMC models that they declare."""
