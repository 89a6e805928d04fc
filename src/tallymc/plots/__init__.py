"""Figures of fitted models. Each function takes a matplotlib Axes as `ax`, and returns it."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, since matplotlib is slow to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
