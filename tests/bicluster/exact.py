"""Exact posteriors of small tables, by enumeration and straight from the formulas."""

import math
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import betaln, logsumexp, softmax
from scipy.stats import chi2

KPAX3 = {"missing": "absent", "column_weight": 1, "noise": "per_cluster"}
KPAX3_PRIOR = (0.5, -0.25)
ALPHA = 4
COMPONENTS = np.array([K * 0.5**K for K in range(1, 70)])
R = math.log(0.001) / math.log(0.95)


def table_of(*sequences):
    """One row for each string, with "-" for a missing cell."""
    cells = [[None if letter == "-" else letter for letter in row] for row in sequences]
    return pd.DataFrame(cells, [f"r{i}" for i in range(len(cells))], range(1, len(cells[0]) + 1))


VARIED = table_of("ACDAK", "ACDC-", "AC-AR", "GTDAK", "GTECR", "-TFCK")
REPEATED = table_of("AACC", "AACC", "AACC", "GGC-", "GGC-", "GGTT")


@cache
def all_partitions(n):
    """(partition, row) labels in order of appearance."""
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def log_prior(labels, *ewens_pitman):
    """Of the default prior, or of Ewens-Pitman with this discount and concentration."""
    return _seated(labels, *ewens_pitman) if ewens_pitman else _mixed(tuple(labels))


@cache
def _mixed(labels):
    """Given K components, the partition is Ewens-Pitman with a negative discount."""
    terms = [_seated(labels, -ALPHA, ALPHA * K) for K in range(1, len(COMPONENTS) + 1)]
    return logsumexp(terms, b=COMPONENTS / COMPONENTS.sum())


def _seated(labels, discount, concentration):
    """By seating the rows one after another."""
    total, sizes = 0.0, {labels[0]: 1}
    for seated, label in enumerate(labels[1:], start=1):
        weight = (
            sizes[label] - discount if label in sizes else concentration + len(sizes) * discount
        )
        total += math.log(weight / (seated + concentration)) if weight > 1e-12 else -math.inf
        sizes[label] = sizes.get(label, 0) + 1
    return total


def status_evidence(table, labels, missing="marginalize", noise="shared", omega_k=None):
    """(status, column) log p(column | status, R) for noise, weak and strong."""
    cells = table.to_numpy(object)
    observed = pd.notna(cells)
    ones, counted = [], []
    for site, seen in zip(cells.T, observed.T, strict=True):
        values = sorted(set(site[seen]))
        for value in values if len(values) > 1 else []:
            ones.append(site == value)
            counted.append(seen | (missing == "absent"))
    member = np.unique(labels)[:, None] == labels
    y, n = member @ np.transpose(ones).astype(int), member @ np.transpose(counted).astype(int)
    k = omega_k or len(member)

    def marginal(a, b, y=y, n=n):
        return betaln(a + y, b + n - y) - betaln(a, b)

    rate, s = (y.sum(0) + 0.5) / (n.sum(0) + 1), np.minimum(n.sum(0), R) + 1
    a, b = s * rate, s * (1 - rate)
    plain = marginal(a, b, y.sum(0), n.sum(0)) if noise == "shared" else marginal(a, b).sum(0)
    strong = np.log((k - 1) / k * np.exp(marginal(1, R)) + np.exp(marginal(R, 1)) / k)
    return np.array([plain, marginal(1, 1).sum(0), strong.sum(0)])


def log_likelihood(table, labels, column_weight=0.5, gamma=(0.6, 0.35, 0.05), **model):
    evidence = status_evidence(table, labels, **model)
    return column_weight * logsumexp(np.log(gamma).reshape(3, -1) + evidence, axis=0).sum()


def log_likelihoods(table, **model):
    return np.array([log_likelihood(table, z, **model) for z in all_partitions(len(table))])


def posterior(table, *ewens_pitman, **model):
    ewens_pitman = ewens_pitman or (KPAX3_PRIOR if model == KPAX3 else ())
    priors = [log_prior(labels, *ewens_pitman) for labels in all_partitions(len(table))]
    return softmax(priors + log_likelihoods(table, **model))


def frequencies(draws):
    """How often each of `all_partitions` occurs among (..., row) draws."""
    n = draws.shape[-1]
    digits = n ** np.arange(n)
    return np.bincount((draws @ digits).ravel(), minlength=n**n)[all_partitions(n) @ digits]


def p_value(counts, probability):
    """Pearson's test of nearly independent draws, with the rare outcomes pooled."""
    if counts[probability == 0].any():
        return 0.0
    expected = probability * counts.sum()
    common = expected >= 10
    observed = np.append(counts[common], counts[~common].sum())
    expected = np.append(expected[common], expected[~common].sum() + 1e-9)
    return chi2.sf(((observed - expected) ** 2 / expected).sum(), common.sum())
