"""How exact the effective density is: between two seeds, and against bridge sampling.

Usage: python -m tests.benchmarks.dense_density
"""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from tallymc.classifier.posterior.predictive import predictive_of
from tallymc.classifier.preprocessing.data import Samples
from tests.counts import paper, simulate


def bridged(fit, counts, labels, sample):
    """log p(sample | class a), from the posteriors without it and with it (Meng and Wong, 1996)."""
    both = (
        pd.concat([counts, sample.set_axis(["new"])]),
        pd.concat([labels, pd.Series({"new": "a"})]),
    )
    new = Samples(sample.to_numpy(), np.ones(1), np.zeros((1, 0)))
    without, within = (
        predictive_of(one.trace_).draw_log_density(np.arange(4000), 0, new)
        for one in (fit, paper(chains=4).fit(*both))
    )
    return brentq(
        lambda z: expit(without - z).mean() - expit(z - within).mean(), without.min(), within.max()
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for shape in (20, 4, 3), (20, 12, 13), (20, 20, 13), (50, 50, 36), (30, 50, 3):
        counts, labels = simulate(*shape, shift=1)
        new = simulate(20, *shape[1:], shift=1, seed=1)[0]
        fits = [paper(chains=4, random_state=seed).fit(counts, labels) for seed in (1, 2)]
        first, second = (fit.class_log_density(new) for fit in fits)
        reference = [bridged(fits[0], counts, labels, new[i : i + 1]) for i in range(5)]
        print(
            f"n, genes, mean {shape}: "
            f"RMS between seeds {np.sqrt(np.mean((first - second) ** 2)):.2f}, "
            f"from bridge sampling {np.sqrt(np.mean((first[:5, 0] - reference) ** 2)):.2f}"
        )
