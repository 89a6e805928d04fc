"""The density of a new sample's counts, and simulated ones, for each family of fit."""
