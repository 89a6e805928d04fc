"""The optimal Bayesian classifier on the multivariate Poisson model."""
