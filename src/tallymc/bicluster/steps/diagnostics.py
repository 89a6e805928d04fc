"""Whether chains of partitions agree, in figures and in words."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.model.partitions import coclustering, distinct_rows, overlap

MOST_R_HAT = 1.05
LEAST_ESS = 100
MOST_DISTANCE = 0.05
LEAST_DRAWS = 50
LAG = 3.0
# Co-clustering is compared on a sample of rows, so that no matrix grows with the table.
MOST_ROWS = 1_000
MOST_ELEMENTS = 20
NAMES = {
    "log_posterior": "the log posterior",
    "n_clusters": "the number of clusters",
    "coclustering": "the co-clustering",
}


@dataclass(frozen=True)
class Diagnosis:
    """Figures on the chains' agreement.

    Attributes
    ----------
    table : `r_hat` and `ess` of the log posterior, of the number of clusters, and of the
        co-clustering (the number of pairs on which a draw differs from the best draw).
    coclustering_distance : the largest, over two chains, of the sum of absolute differences
        between their co-clustering matrices over the sum of the maxima.
    estimate_distance : the same measure between the chains' best partitions.
    problems : what speaks against convergence.
    """

    table: pd.DataFrame
    coclustering_distance: float
    estimate_distance: float
    problems: list[str]

    @property
    def converged(self) -> bool:
        return not self.problems


def diagnose(
    partitions: IntArray, log_posterior: FloatArray, others: dict[str, FloatArray] | None = None
) -> Diagnosis:
    """Diagnose (chain, draw, row) partitions, with their log posteriors and any other draws."""
    n_chains, n_draws, n_rows = partitions.shape
    rows = np.sort(np.random.default_rng(0).permutation(n_rows)[:MOST_ROWS])
    sampled = partitions[..., rows]
    best = sampled[np.unravel_index(log_posterior.argmax(), log_posterior.shape)]
    pooled = np.concatenate(sampled)
    firsts, number = distinct_rows(pooled)
    apart = np.array([_pairs_apart(draw, best) for draw in pooled[firsts]])
    series = {
        "log_posterior": tie_rounding(log_posterior),
        "n_clusters": partitions.max(axis=-1),
        "coclustering": apart[number].reshape(n_chains, n_draws),
    }
    for name, draws in (others or {}).items():
        if draws.dtype.kind == "f" and draws[0, 0].size <= MOST_ELEMENTS:
            for position, element in enumerate(draws.reshape(n_chains, n_draws, -1).T):
                series[f"{name}[{position}]" if draws.ndim > 2 else name] = element.T
    table = pd.DataFrame(map(_r_hat_and_ess, series.values()), list(series), ["r_hat", "ess"])

    together = [coclustering(chain) for chain in sampled]
    distance = _largest_distance(together)
    estimates = sampled[np.arange(n_chains), log_posterior.argmax(axis=1)]
    problems = []
    if n_chains == 1:
        problems.append("one chain has nothing to agree with")
    elif n_draws < LEAST_DRAWS:
        problems.append(f"{n_draws} draws a chain are too few to judge")
    else:
        for name, r_hat, ess in table.itertuples():
            if r_hat > MOST_R_HAT:
                problems.append(f"R-hat of {NAMES.get(name, name)} is {r_hat:.2f}")
            elif ess < LEAST_ESS:
                problems.append(f"{NAMES.get(name, name)} has only {ess:.0f} effective draws")
        by_chance = _distance_by_chance(together, n_draws)
        if distance > (MOST_DISTANCE if by_chance < 0.7 * MOST_DISTANCE else 2 * by_chance):
            problems.append(f"two chains' co-clustering differs by {distance:.0%} of its mass")
    between = _largest_distance([coclustering(estimate[None]) for estimate in estimates])
    return Diagnosis(table, distance, between, problems)


def lagging(log_posterior: FloatArray) -> BoolArray:
    """(chain,) whether a chain's high log posteriors are well below another's low ones."""
    low, high = np.quantile(log_posterior, [0.2, 0.8], axis=1)
    return high + LAG < low.max()


def tie_rounding(values: FloatArray) -> FloatArray:
    """Make equal what differs by rounding alone, which a rank-based R-hat would take for real."""
    distinct, position = np.unique(values, return_inverse=True)
    leads = np.diff(distinct, prepend=-np.inf) > 1e-11 * np.abs(distinct)
    return distinct[leads][leads.cumsum() - 1][position].reshape(values.shape)


def _r_hat_and_ess(draws: FloatArray) -> tuple[float, float]:
    from arviz_stats.base import array_stats

    if len(draws) < 2 or draws.shape[1] < LEAST_DRAWS:
        return np.nan, np.nan
    # A constant is no fault, and no proof either: the other figures must agree as well.
    if (draws == draws.flat[0]).all():
        return 1.0, float(draws.size)
    draws = draws.astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        # The usual R-hat folds the draws about their median, which can make two values one.
        r_hats = [float(array_stats.rhat(draws, method=method)) for method in ("rank", "z_scale")]
        return float(np.fmax.reduce(r_hats)), float(array_stats.ess(draws))


def _pairs_apart(first: IntArray, second: IntArray) -> int:
    shared = overlap(first, second)
    within = (shared.sum(axis=0) ** 2).sum() + (shared.sum(axis=1) ** 2).sum()
    return int(within // 2 - (shared**2).sum())


def _largest_distance(matrices: list[FloatArray]) -> float:
    """The diagonal, on which all chains agree by definition, is left out of the mass."""
    distances = (
        np.abs(one - other).sum() / max(np.maximum(one, other).sum() - len(one), 1)
        for one, other in combinations(matrices, 2)
    )
    return float(max(distances, default=np.nan))


def _distance_by_chance(matrices: list[FloatArray], n_draws: int) -> float:
    """The distance expected of independent draws. It nears 5% only if most pairs are uncertain."""
    together = np.mean(matrices, axis=0)
    difference = np.sqrt(4 / np.pi * together * (1 - together) / n_draws)
    return float(difference.sum() / max(together.sum() - len(together), 1))
