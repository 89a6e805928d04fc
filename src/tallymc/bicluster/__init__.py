"""Bayesian bi-clustering of categorical data.

Start at `estimator.py`, which builds the model and gives it to `fitting.py`. Each folder imports
only those below it:

    posterior/       the DataTree of a fit, its summaries and predictions
    steps/           the step method, its compiled moves, their tuning, and the search
    model/           the likelihood, the priors, and the PyMC model
    preprocessing/   the encoded table, its copies and the distances between its rows
"""
