"""Bayesian bi-clustering of categorical data."""
