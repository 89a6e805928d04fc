"""Comparing classifiers: simulated data, peers, repeated holdout, and the paper's results."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, as scikit-learn is slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
