"""The model with a full covariance: the paper's, and any that a user writes in PyMC."""
