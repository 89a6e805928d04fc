"""The optimal Bayesian classifier: functions of a multivariate Poisson trace."""
