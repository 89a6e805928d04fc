"""The update of latent log rates, which every compiled Gibbs step shares."""

import numpy as np

from tallymc.arrays import FloatArray
from tallymc.sampling.compiled import exp, log, part

SCRATCH_ROWS = 6
# The logistic scale that best matches a unit normal.
_LOGISTIC_SCALE = 0.585


@part
def update_log_rates(
    rng: np.random.Generator,
    counts: FloatArray,
    log_counts: FloatArray,
    mean: FloatArray,
    precision: FloatArray,
    log_rate: FloatArray,
    rate: FloatArray,
    scratch: FloatArray,
) -> int:
    """One Metropolis-Hastings move of independent log rates, in place; returns how many moved.

    Each has a Normal(mean, 1 / precision) prior and one Poisson count. The proposal is logistic
    at the mode: its tails are heavier than the target's, so it needs no tuning and cannot stick.

    Parameters
    ----------
    counts, log_counts : (cell,) the counts, and log(counts + 1/2).
    mean, precision : (cell or more,) the priors.
    log_rate, rate : (cell,) the state, and its exponential.
    scratch : (SCRATCH_ROWS, cell or more)
    """
    cells = len(counts)
    mode, curvature, proposal, threshold = scratch[0], scratch[1], scratch[2], scratch[3]
    distance, proposed_rate = scratch[4], scratch[5]
    for i in range(cells):
        proposal[i] = rng.random()
        threshold[i] = rng.random()
    # The likelihood's tangent gives a start above the mode, from where Newton cannot overshoot.
    for i in range(cells):
        weight = counts[i] + 0.5
        mode[i] = (precision[i] * mean[i] + weight * log_counts[i] - 0.5) / (precision[i] + weight)
    for _ in range(200):
        unsettled = 0
        for i in range(cells):
            rate_at_mode = exp(mode[i])
            curvature[i] = precision[i] + rate_at_mode
            slope = counts[i] - rate_at_mode - precision[i] * (mode[i] - mean[i])
            mode[i] += slope / curvature[i]
            unsettled += slope * slope > curvature[i]
        if unsettled == 0:
            break

    # Short loops, since the processor overlaps their iterations; one long loop is slower.
    for i in range(cells):
        quantile = max(proposal[i], 1e-300)
        threshold[i] *= quantile * (1 - quantile)
        proposal[i] = log(quantile / (1 - quantile))
    for i in range(cells):
        sharpness = np.sqrt(curvature[i]) / _LOGISTIC_SCALE
        proposal[i] = mode[i] + proposal[i] / sharpness
        distance[i] = abs(log_rate[i] - mode[i]) * sharpness
    for i in range(cells):
        threshold[i] *= (1 + exp(-distance[i])) ** 2
    for i in range(cells):
        proposed_rate[i] = exp(proposal[i])
    moved = 0
    for i in range(cells):
        old, new, old_rate, new_rate = log_rate[i], proposal[i], rate[i], proposed_rate[i]
        gain = (new - old) * (counts[i] - precision[i] * (0.5 * (new + old) - mean[i]))
        accept = threshold[i] < exp(gain + (old_rate - new_rate) - distance[i])
        log_rate[i] = new if accept else old
        rate[i] = new_rate if accept else old_rate
        moved += accept
    return moved
