"""The multivariate Poisson model: depth, gene choice, priors, model and samplers."""
