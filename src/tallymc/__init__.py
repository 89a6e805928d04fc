"""Bayesian classification of sequencing counts and bi-clustering of categorical data."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, since PyMC takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
