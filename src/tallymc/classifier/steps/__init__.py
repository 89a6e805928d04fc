"""Each step method beside its kernel, and the reading of a model's graph that it needs."""
