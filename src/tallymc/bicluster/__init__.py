"""Bayesian bi-clustering of categorical data.

Start at `estimator.py`. Each folder imports only those below it:

    posterior/       the DataTree of a fit, its summaries and predictions
    steps/           the step method, its compiled moves, and the search
    model/           the likelihood, the priors, and the PyMC model
    preprocessing/   the encoded table
"""
