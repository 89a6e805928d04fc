"""Bayesian bi-clustering of categorical data.

Start at `estimator.py`. Each folder imports only those below it:

    with_pymc/   the model as PyMC distributions, and the step for `pm.sample`
    sampler/     the default fit: search, tuning, and chains that run until they agree
    posterior/   the DataTree of a fit, its diagnostics, summaries and predictions
    kernels/     the compiled moves
    model/       the encoded table, its likelihood and the prior on partitions
"""
