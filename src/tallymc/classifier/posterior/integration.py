"""Compiled integration of the latent log rates out of a mixture of Student-t densities.

For one sample, Laplace's method under the pooled mixture gives a quadratic stand-in for each
count's likelihood. Each component combines it with its own density into a proposal, and one
importance point from that proposal estimates the component's integral without bias.
Components come in blocks of lanes, side by side in memory, so that the loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from tallymc.arrays import FloatArray
from tallymc.classifier.steps.linalg import cholesky, inverse_product
from tallymc.sampling.compiled import exp, kernel, log, part


class Blocks(NamedTuple):
    """One class's components, and a single Student-t that stands for them all."""

    location: FloatArray  # (block, gene, lane)
    effect: FloatArray  # (block, covariate, gene, lane)
    precision: FloatArray  # (block, gene, gene, lane) the inverse of the scale matrix
    dof: FloatArray  # (block, lane)
    log_constant: FloatArray  # (block, lane)
    pooled_location: FloatArray  # (gene,)
    pooled_effect: FloatArray  # (covariate, gene)
    pooled_precision: FloatArray  # (gene, gene)
    pooled_dof: float
    pooled_log_constant: float


class Points(NamedTuple):
    """Fixed standardised importance points. Block b of them goes with block b of components."""

    value: FloatArray  # (block, gene, lane)
    log_density: FloatArray  # (block, lane)
    squared_length: FloatArray  # (block, lane)


class Scratch(NamedTuple):
    site: FloatArray  # (5, gene): the mode, the likelihood's curvature and slope there, two spare
    matrices: FloatArray  # (3, gene, gene)
    factor: FloatArray  # (gene, gene, lane)
    by_gene: FloatArray  # (3, gene, lane): mode - location, the whitened slope, point - mode
    by_lane: FloatArray  # (5, lane): weight, quadratic form, constant, two spare

    @classmethod
    def of_size(cls, genes: int, lanes: int) -> "Scratch":
        shapes = (5, genes), (3, genes, genes), (genes, genes, lanes), (3, genes, lanes), (5, lanes)
        return cls(*map(np.zeros, shapes))


@part
def _fit_sites(
    counts: FloatArray, log_depth: float, covariates: FloatArray, blocks: Blocks, scratch: Scratch
) -> tuple[float, float, float]:
    """Fill scratch.site by Newton's method under the pooled Student-t.

    Returns the expected excess of its quadratic form over the mode's, the log likelihood at the
    mode, and what Laplace's approximation adds to that.
    """
    mode, curvature, slope = scratch.site[0], scratch.site[1], scratch.site[2]
    location, gradient = scratch.site[3], scratch.site[4]
    factor, identity, cov = scratch.matrices[0], scratch.matrices[1], scratch.matrices[2]
    genes, precision = len(counts), blocks.pooled_precision
    for j in range(genes):
        location[j] = blocks.pooled_location[j] + log_depth
        for c in range(len(covariates)):
            location[j] += covariates[c] * blocks.pooled_effect[c, j]
        mode[j] = log(counts[j] + 0.5)
    excess, form = 0.0, 0.0
    for _ in range(100):
        form = 0.0
        for j in range(genes):
            pull = 0.0
            for k in range(genes):
                pull += precision[j, k] * (mode[k] - location[k])
            gradient[j] = pull
            form += pull * (mode[j] - location[j])
        weight = (blocks.pooled_dof + genes) / (blocks.pooled_dof + form + excess)
        for j in range(genes):
            curvature[j] = exp(mode[j])
            gradient[j] = counts[j] - curvature[j] - weight * gradient[j]
            for k in range(j + 1):
                factor[j, k] = weight * precision[j, k]
                identity[j, k] = 1.0 if j == k else 0.0
            factor[j, j] += curvature[j]
        cholesky(factor)
        inverse_product(factor, identity, cov)
        decrement, excess = 0.0, 0.0
        for j in range(genes):
            step = 0.0
            for k in range(genes):
                step += cov[j, k] * gradient[k]
            decrement += step * gradient[j]
            excess += (1 - curvature[j] * cov[j, j]) / weight
            # Newton's method overshoots upwards, where the rate grows exponentially.
            mode[j] += log(1 + step) if step > 0 else step
        if decrement < 0.01:
            break
    dof, log_likelihood = blocks.pooled_dof, 0.0
    laplace = blocks.pooled_log_constant - 0.5 * (dof + genes) * log(1 + form / dof)
    for j in range(genes):
        laplace += 0.5 * math.log(2 * math.pi) - log(factor[j, j])
        # `form` is from before the last step, so take that step's gain in likelihood back out.
        laplace -= (counts[j] - curvature[j]) * (mode[j] - log(curvature[j]))
        curvature[j] = exp(mode[j])
        log_likelihood += counts[j] * mode[j] - curvature[j] - math.lgamma(counts[j] + 1)
        # The second term is the skew, which puts the mean below the mode.
        slope[j] = counts[j] - curvature[j] * (1 + 0.5 * min(cov[j, j], 2.0))
    return excess, log_likelihood, laplace


@part
def _subtract_product(out: FloatArray, first: FloatArray, second: FloatArray) -> None:
    for lane in range(len(out)):
        out[lane] -= first[lane] * second[lane]


@part
def _weigh_components(
    log_depth: float, covariates: FloatArray, excess: float, blocks: Blocks, block: int, s: Scratch
) -> None:
    """Stand a normal in for each Student-t: the one whose precision it has around the mode."""
    mode, gap, pull = s.site[0], s.by_gene[0], s.by_gene[1]
    weight, form, dof = s.by_lane[0], s.by_lane[1], blocks.dof[block]
    genes, lanes = gap.shape
    for j in range(genes):
        own, location, centre = gap[j], blocks.location[block, j], mode[j] - log_depth
        for lane in range(lanes):
            own[lane] = centre - location[lane]
        for c in range(len(covariates)):
            for lane in range(lanes):
                own[lane] -= covariates[c] * blocks.effect[block, c, j, lane]
    for lane in range(lanes):
        form[lane] = 0.0
    for j in range(genes):
        own, row = pull[j], blocks.precision[block, j]
        for lane in range(lanes):
            own[lane] = -row[0, lane] * gap[0, lane]
        for k in range(1, genes):
            _subtract_product(own, row[k], gap[k])
        _subtract_product(form, own, gap[j])
    for lane in range(lanes):
        weight[lane] = (dof[lane] + genes) / (dof[lane] + form[lane] + excess)


@part
def _factor_proposals(blocks: Blocks, block: int, s: Scratch) -> None:
    """Factor each proposal's precision, with the diagonal inverted, and whiten its slope."""
    whitened, factor, precision = s.by_gene[1], s.factor, blocks.precision[block]
    weight, form, constant, product = s.by_lane[0], s.by_lane[1], s.by_lane[2], s.by_lane[3]
    genes, lanes = whitened.shape
    for lane in range(lanes):
        constant[lane] = blocks.log_constant[block, lane]
        product[lane] = 1.0
    for j in range(genes):
        row, own, curvature, slope = factor[j], whitened[j], s.site[1, j], s.site[2, j]
        for lane in range(lanes):
            own[lane] = slope + weight[lane] * own[lane]
        for k in range(j + 1):
            entry, source = row[k], precision[j, k]
            for lane in range(lanes):
                entry[lane] = weight[lane] * source[lane]
            for inner in range(k):
                _subtract_product(entry, row[inner], factor[k, inner])
            if k < j:
                pivot, solved = factor[k, k], whitened[k]
                for lane in range(lanes):
                    entry[lane] *= pivot[lane]
                    own[lane] -= entry[lane] * solved[lane]
        diagonal = row[j]
        for lane in range(lanes):
            inverse = diagonal[lane] = 1 / np.sqrt(diagonal[lane] + curvature)
            own[lane] *= inverse
            product[lane] *= inverse
        # One logarithm serves sixteen genes; more could underflow.
        if j % 16 == 15 or j == genes - 1:
            for lane in range(lanes):
                constant[lane] += log(product[lane])
                product[lane] = 1.0
    for lane in range(lanes):
        form[lane] *= weight[lane]
    for j in range(genes):
        _subtract_product(form, whitened[j], whitened[j])


@part
def _log_weights(
    counts: FloatArray, dof: FloatArray, points: Points, block: int, s: Scratch, out: FloatArray
) -> None:
    """One importance weight for each component, less the log likelihood at the mode."""
    whitened, point = s.by_gene[1], s.by_gene[2]
    weight, centre_form, constant, form = s.by_lane[0], s.by_lane[1], s.by_lane[2], s.by_lane[3]
    genes, lanes = point.shape
    # The proposal's exponent is the point's squared length. Taking the counts' share out of that
    # leaves the component's quadratic form, with no product of matrices.
    for lane in range(lanes):
        out[lane] = constant[lane] - points.log_density[block, lane]
        form[lane] = centre_form[lane] + points.squared_length[block, lane]
    for j in range(genes - 1, -1, -1):
        own, count, rate, slope = point[j], counts[j], s.site[1, j], s.site[2, j]
        for lane in range(lanes):
            own[lane] = whitened[j, lane] + points.value[block, j, lane]
        for k in range(j + 1, genes):
            _subtract_product(own, s.factor[k, j], point[k])
        inverse = s.factor[j, j]
        for lane in range(lanes):
            step = own[lane] = own[lane] * inverse[lane]
            out[lane] += count * step - rate * (exp(step) - 1)
            form[lane] += step * (2 * slope - rate * step)
    for lane in range(lanes):
        out[lane] -= 0.5 * (dof[lane] + genes) * log(1 + form[lane] / (weight[lane] * dof[lane]))


@kernel
def integrate(
    counts: FloatArray,
    log_depth: FloatArray,
    covariates: FloatArray,
    blocks: Blocks,
    points: Points,
    least_blocks: int,
    tolerance: float,
    scratch: Scratch,
    out: FloatArray,
) -> None:
    """out[i] <- the log density of sample i under the equally weighted mixture.

    The number of points doubles from `least_blocks` blocks until the standard error of the log
    is within `tolerance`, or `points` runs out. With no blocks, it is Laplace's approximation
    under the pooled Student-t. Nothing passes from one sample to the next.
    """
    log_weights = scratch.by_lane[4]
    for i in range(len(counts)):
        excess, at_mode, laplace = _fit_sites(
            counts[i], log_depth[i], covariates[i], blocks, scratch
        )
        out[i] = at_mode + laplace
        top, total, squares, check_at = -np.inf, 0.0, 0.0, least_blocks
        for used in range(len(points.value) if least_blocks else 0):
            block = used % len(blocks.dof)
            if used == 0 or len(blocks.dof) > 1:
                _weigh_components(log_depth[i], covariates[i], excess, blocks, block, scratch)
                _factor_proposals(blocks, block, scratch)
            _log_weights(counts[i], blocks.dof[block], points, used, scratch, log_weights)
            old_top = top
            for value in log_weights:
                top = max(top, value)
            total *= exp(old_top - top)
            squares *= exp(2 * (old_top - top))
            for lane in range(len(log_weights)):
                weight = exp(log_weights[lane] - top)
                total += weight
                squares += weight * weight
            if used + 1 == check_at:
                n_points = check_at * len(log_weights)
                out[i] = at_mode + top + log(total / n_points)
                if squares / total**2 - 1 / n_points < tolerance**2:
                    break
                check_at *= 2


@kernel
def integrate_each(
    counts: FloatArray,
    log_depth: float,
    covariates: FloatArray,
    blocks: Blocks,
    points: Points,
    scratch: Scratch,
    out: FloatArray,
) -> float:
    """out[block, p, lane] <- the log of estimate p of one sample's density, by component.

    Returns a constant to add to them all.
    """
    excess, at_mode, _ = _fit_sites(counts, log_depth, covariates, blocks, scratch)
    for block in range(len(blocks.dof)):
        _weigh_components(log_depth, covariates, excess, blocks, block, scratch)
        _factor_proposals(blocks, block, scratch)
        for point in range(len(points.value)):
            _log_weights(counts, blocks.dof[block], points, point, scratch, out[block, point])
    return at_mode
