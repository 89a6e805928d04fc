"""The likelihood, the priors, and their distributions in a PyMC model."""
