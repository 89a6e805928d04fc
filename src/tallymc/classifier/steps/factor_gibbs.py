"""The compiled Gibbs sweep of the factor model.

Genes are independent given the prior, so every inner loop runs over genes, side by side in
memory. Where counts are high they pin the log rates, which then need moving only now and again.
Where they are low the log rates cling to their means, so further moves shift or stretch
parameters and log rates together.
"""

import numpy as np

from tallymc.arrays import FloatArray
from tallymc.classifier.steps.factor_state import FactorState, FactorTarget, FactorWork
from tallymc.classifier.steps.latent import update_log_rates
from tallymc.sampling.compiled import exp, kernel, log, part


@part
def _fill(out: FloatArray, value: float) -> None:
    for j in range(len(out)):
        out[j] = value


@part
def _add(out: FloatArray, times: float, vector: FloatArray) -> None:
    for j in range(len(out)):
        out[j] += times * vector[j]


@part
def _add_rows(out: FloatArray, weights: FloatArray, rows: FloatArray) -> None:
    """out += weights @ rows. Four rows at a time save most of the traffic to `out`."""
    rest = len(rows) % 4
    for i in range(rest):
        _add(out, weights[i], rows[i])
    for i in range(rest, len(rows), 4):
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(len(out)):
            out[j] += a * rows[i, j] + b * rows[i + 1, j] + c * rows[i + 2, j] + d * rows[i + 3, j]


@part
def _update_latents(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork
) -> None:
    precision = work.vectors[0]
    for j in range(len(precision)):
        precision[j] = 1 / state.variance[j]
    for i in range(len(target.counts)):
        log_rate, mean = state.log_rate[i], work.residual[i]
        for j in range(len(mean)):
            mean[j] = log_rate[j] - mean[j]
        counts, log_counts = target.counts[i], target.log_counts[i]
        update_log_rates(
            rng, counts, log_counts, mean, precision, log_rate, work.rate[i], work.scratch
        )
        for j in range(len(mean)):
            mean[j] = log_rate[j] - mean[j]


@part
def _draw_components(
    rng: np.random.Generator,
    target: FactorTarget,
    state: FactorState,
    work: FactorWork,
    row: int,
    projection: FloatArray,
) -> None:
    """Draw each gene's mixture component, with the difference between classes integrated out."""
    total, cumulative = work.vectors[1], work.cumulative
    _fill(total, 0.0)
    for c in range(len(cumulative)):
        height, decay = target.mixture_height[row - 1, c], target.mixture_decay[row - 1, c]
        for j in range(len(total)):
            total[j] += height[j] * exp(decay[j] * projection[j] ** 2 / state.variance[j])
            cumulative[c, j] = total[j]
    for j in range(len(total)):
        threshold, chosen = rng.random() * total[j], 0
        for c in range(len(cumulative) - 1):
            chosen += cumulative[c, j] < threshold
        work.relative_variance[row, j] = target.mixture_variances[row - 1, chosen, j]


@part
def _summarise_residuals(target: FactorTarget, work: FactorWork) -> None:
    """All that the regression needs of the log rates, so that its cost is free of the samples."""
    _fill(work.squares, 0.0)
    for residual in work.residual:
        for j in range(len(residual)):
            work.squares[j] += residual[j] ** 2
    for row in range(len(work.correlation)):
        _fill(work.correlation[row], 0.0)
        _add_rows(work.correlation[row], target.design[row], work.residual)


@part
def _catch_up_residuals(target: FactorTarget, work: FactorWork) -> None:
    for i in range(len(work.residual)):
        _add_rows(work.residual[i], target.by_sample[i], work.drop)
    for drop in work.drop:
        _fill(drop, 0.0)


@part
def _draw_coefficient(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork, row: int
) -> None:
    coefficient, correlation, drop = state.coefficients[row], work.correlation[row], work.vectors[0]
    norm = target.gram[row, row]
    for j in range(len(drop)):
        drop[j] = rng.standard_normal()
    for j in range(len(drop)):
        spread = 1 / (norm + 1 / work.relative_variance[row, j])
        mean = spread * (correlation[j] + norm * coefficient[j])
        drop[j] = coefficient[j] - mean - drop[j] * np.sqrt(spread * state.variance[j])
    for j in range(len(drop)):
        work.squares[j] += drop[j] * (2 * correlation[j] + norm * drop[j])
    _add(coefficient, -1.0, drop)
    _add(work.drop[row], 1.0, drop)
    for other in range(len(work.correlation)):
        if target.gram[row, other] != 0:
            _add(work.correlation[other], target.gram[row, other], drop)


@part
def _update_regression(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork
) -> None:
    """The baseline and covariates one by one; then variance, differences and loadings together.

    The last two have orthogonal columns, so they integrate out of the variance's update.
    """
    n_classes, squares, projection = len(target.totals), work.vectors[2], work.vectors[3]
    first_factor = n_classes + target.n_covariates
    for j in range(len(squares)):
        work.relative_variance[0, j] = target.baseline_variance[j] / state.variance[j]
    for row in range(first_factor):
        if row == 0 or row >= n_classes:
            _draw_coefficient(rng, target, state, work, row)
    for j in range(len(squares)):
        squares[j] = work.squares[j] + target.variance_dof[j] * target.variance_scale[j]
    for row in range(1, len(target.gram)):
        coefficient, relative = state.coefficients[row], work.relative_variance[row]
        if n_classes <= row < first_factor:
            for j in range(len(squares)):
                squares[j] += coefficient[j] ** 2 / relative[j]
            continue
        norm = target.gram[row, row]
        for j in range(len(squares)):
            projection[j] = work.correlation[row, j] + norm * coefficient[j]
        if row < n_classes:
            _draw_components(rng, target, state, work, row, projection)
        for j in range(len(squares)):
            squares[j] += coefficient[j] * (2 * projection[j] - norm * coefficient[j])
            squares[j] -= projection[j] ** 2 / (norm + 1 / relative[j])
    for j in range(len(squares) if target.moves_variance else 0):
        shape = 0.5 * (target.variance_dof[j] + len(target.counts) + target.n_covariates)
        state.variance[j] = 0.5 * squares[j] / rng.standard_gamma(shape)
    for row in range(1, len(target.gram)):
        if not n_classes <= row < first_factor:
            _draw_coefficient(rng, target, state, work, row)


@part
def _shift_class(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork, k: int
) -> None:
    """Move one class's mean with its log rates: their summed rate meets one summed count."""
    mean, precision, before = work.vectors[0], work.vectors[1], work.vectors[2]
    shift, rate, direction = work.vectors[3], work.vectors[4], target.class_shift[k]
    _fill(rate, 0.0)
    for i in range(len(target.counts)):
        if target.label_index[i] == k:
            _add(rate, 1.0, work.rate[i])
    for j in range(len(mean)):
        precision[j] = direction[0] ** 2 / target.baseline_variance[j]
        mean[j] = direction[0] * state.coefficients[0, j] / target.baseline_variance[j]
    for row in range(1, len(direction)):
        for j in range(len(mean)):
            pull = direction[row] / (work.relative_variance[row, j] * state.variance[j])
            precision[j] += pull * direction[row]
            mean[j] += pull * state.coefficients[row, j]
    for j in range(len(mean)):
        before[j] = shift[j] = log(rate[j])
        mean[j] = before[j] - mean[j] / precision[j]
    totals, log_totals = target.totals[k], target.log_totals[k]
    update_log_rates(rng, totals, log_totals, mean, precision, shift, rate, work.scratch)
    for j in range(len(mean)):
        shift[j] -= before[j]
        rate[j] = exp(shift[j])
    for row in range(len(direction)):
        _add(state.coefficients[row], direction[row], shift)
    for i in range(len(target.counts)):
        if target.label_index[i] == k:
            _add(state.log_rate[i], 1.0, shift)
            for j in range(len(mean)):
                work.rate[i, j] *= rate[j]


@part
def _accept_shifts(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork
) -> None:
    """Judge work.proposed_shift gene by gene, given the priors' log ratio in vectors[0].

    The step in vectors[1] becomes zero where the move is rejected.
    """
    gain, step = work.vectors[0], work.vectors[1]
    for i in range(len(target.counts)):
        shift, proposed, rate = work.proposed_shift[i], work.proposed_rate[i], work.rate[i]
        for j in range(len(gain)):
            proposed[j] = exp(state.log_rate[i, j] + shift[j])
        for j in range(len(gain)):
            gain[j] += target.counts[i, j] * shift[j] + (rate[j] - proposed[j])
    for j in range(len(gain)):
        step[j] *= rng.random() < exp(gain[j])
    for i in range(len(target.counts)):
        shift, proposed, rate = work.proposed_shift[i], work.proposed_rate[i], work.rate[i]
        for j in range(len(gain)):
            state.log_rate[i, j] += shift[j] * (step[j] != 0)
        for j in range(len(gain)):
            old, new = rate[j], proposed[j]
            rate[j] = new if step[j] != 0 else old


@part
def _stretch(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork
) -> None:
    """Scale the residual standard deviation with every departure from the class means.

    The baseline gives way, so that the log rates which hold a gene's counts stay where they are.
    """
    gain, step, growth, pivot = work.vectors[0], work.vectors[1], work.vectors[2], work.vectors[3]
    n_classes, baseline = len(target.totals), state.coefficients[0]
    _fill(pivot, 0.0)
    for i in range(len(target.counts)):
        departure = work.proposed_shift[i]
        _fill(departure, 0.0)
        _add_rows(departure, target.by_sample[i], state.coefficients[:n_classes])
        for j in range(len(step)):
            departure[j] = state.log_rate[i, j] - target.offset[i, j] - departure[j]
            pivot[j] += target.proposals.count_share[i, j] * departure[j]
    for j in range(len(step)):
        gain[j] = target.variance_dof[j] * target.variance_scale[j]
    for row in range(1, n_classes):
        for j in range(len(step)):
            gain[j] += state.coefficients[row, j] ** 2 / work.relative_variance[row, j]
    for j in range(len(step)):
        step[j] = target.proposals.stretch_step[j] * rng.standard_normal()
    for j in range(len(step)):
        growth[j] = exp(step[j]) - 1
        gain[j] *= 0.5 * (1 - 1 / (1 + growth[j]) ** 2) / state.variance[j]
        gain[j] -= (target.variance_dof[j] + n_classes - 1) * step[j]
        drop = growth[j] * pivot[j]
        gain[j] += drop * (baseline[j] - drop / 2) / target.baseline_variance[j]
    for i in range(len(target.counts)):
        shift = work.proposed_shift[i]
        for j in range(len(step)):
            shift[j] = (shift[j] - pivot[j]) * growth[j]
    _accept_shifts(rng, target, state, work)
    for j in range(len(step)):
        growth[j] = exp(step[j])
        state.variance[j] *= growth[j] ** 2
        baseline[j] -= (growth[j] - 1) * pivot[j]
    for scaled in (work.residual, state.coefficients[n_classes:]):
        for row in range(len(scaled)):
            for j in range(len(step)):
                scaled[row, j] *= growth[j]


@part
def _slide(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, work: FactorWork, which: int
) -> None:
    """Move the coefficients along a slow direction, with the log rates that have few counts."""
    gain, step, moves = work.vectors[0], work.vectors[1], target.proposals
    slide, of_residual = moves.slide[which], moves.slide_of_residual[which]
    for j in range(len(step)):
        step[j] = rng.standard_normal()
        work.relative_variance[0, j] = target.baseline_variance[j] / state.variance[j]
    _fill(gain, 0.0)
    for row in range(len(slide)):
        for j in range(len(step)):
            change = step[j] * slide[row, j]
            gain[j] -= (
                change * (state.coefficients[row, j] + change / 2) / work.relative_variance[row, j]
            )
    for i in range(len(of_residual)):
        for j in range(len(step)):
            change = step[j] * of_residual[i, j]
            gain[j] -= change * (work.residual[i, j] + change / 2)
        for j in range(len(step)):
            work.proposed_shift[i, j] = step[j] * moves.slide_of_log_rate[which, i, j]
    for j in range(len(step)):
        gain[j] /= state.variance[j]
    _accept_shifts(rng, target, state, work)
    for moved, direction in ((state.coefficients, slide), (work.residual, of_residual)):
        for row in range(len(direction)):
            for j in range(len(step)):
                moved[row, j] += step[j] * direction[row, j]


@kernel
def gibbs(
    rng: np.random.Generator,
    target: FactorTarget,
    state: FactorState,
    work: FactorWork,
    sweeps: int,
    coefficients: FloatArray,
    variance: FloatArray,
) -> None:
    """Fill (draw, coefficient, gene) and (draw, gene) arrays with draws `sweeps` sweeps apart."""
    # numba optimises a function again with each level of callers, and once more for each place
    # that calls it. So the sweep is written out here, and names each move once.
    low_counts, last = target.proposals.latent_share == 1, len(variance) * sweeps - 1
    moves_latents = True
    for sweep in range(last + 1):
        if moves_latents:
            _update_latents(rng, target, state, work)
            _summarise_residuals(target, work)
        _update_regression(rng, target, state, work)
        moves_latents = rng.random() < target.proposals.latent_share
        if moves_latents or sweep == last:
            _catch_up_residuals(target, work)
        if low_counts:
            for k in range(len(target.totals)):
                _shift_class(rng, target, state, work, k)
            if target.moves_variance:
                _stretch(rng, target, state, work)
            for which in range(len(target.proposals.slide)):
                _slide(rng, target, state, work, which)
        if (sweep + 1) % sweeps == 0:
            for j in range(len(state.variance)):
                variance[sweep // sweeps, j] = state.variance[j]
            for row in range(len(state.coefficients)):
                for j in range(len(state.variance)):
                    coefficients[sweep // sweeps, row, j] = state.coefficients[row, j]


def advance(
    rng: np.random.Generator, target: FactorTarget, state: FactorState, draws: int, sweeps: int
) -> tuple[FloatArray, FloatArray]:
    """Move `state` in place; returns the draws of its coefficients and variances."""
    stored = np.empty((draws, *state.coefficients.shape)), np.empty((draws, len(state.variance)))
    gibbs(rng, target, state, FactorWork.at(target, state), sweeps, *stored)
    return stored
