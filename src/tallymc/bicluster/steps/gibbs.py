"""Gibbs moves: each row is drawn among the clusters and a new one, exactly.

The draw is the largest of the log weights plus Gumbel noise, so nothing can overflow. A column's
factor is a probability, which bounds a log weight from above before all columns have been seen.
Most clusters fall behind the best after a chunk or two, and are dropped there.

Most rows hardly ever move. While a row is with its companion it is drawn only now and then, with
a chance called its alertness. Every draw weighs the companion's cluster by that chance too, which
keeps the move reversible, and the row leaves and returns almost as often as if it never dozed.
"""

import math

import numpy as np

from tallymc.arrays import IntArray
from tallymc.bicluster.steps.layout import FEWER, GIBBS, SAME, Plan, Scratch, State, Table, Target
from tallymc.bicluster.steps.transfer import (
    accept,
    describe_proposal,
    entries_of,
    has_room,
    must_halt,
    propose,
)
from tallymc.sampling.compiled import inlined, part, pasted


@pasted
def gibbs_moves(
    table: Table,
    target: Target,
    plan: Plan,
    state: State,
    scratch: Scratch,
    rng: np.random.Generator,
    stop: IntArray,
) -> None:
    # What was computed for one row also serves the next of its cluster, until a row moves.
    known_cluster = known_pattern = -1
    for row in plan.rows:
        if must_halt(plan, state, stop):
            return
        own, home = np.int64(state.labels[row]), np.int64(state.labels[plan.companion[row]])
        alertness = plan.alertness[row]
        state.tally[GIBBS, 0] += 1
        if own == home and rng.random() >= alertness:
            continue
        level = FEWER if state.size[own] == 1 else SAME
        if own != known_cluster:
            _fill_removal(target, state, scratch, own, level)
            known_cluster, known_pattern = int(own), -1
        if table.pattern[row] != known_pattern:
            _fill_bounds(table, state, scratch, row, level)
            known_pattern = table.pattern[row]
        chosen = _draw_cluster(table, target, state, scratch, own, level, home, alertness, rng)
        if chosen != own:
            state.tally[GIBBS, 1] += 1
            state.moving[0] = row
            propose(table, state, own, chosen, 1)
            describe_proposal(target, state)
            accept(table, target, state, own, chosen, 1)
            known_cluster = -1


@part
def _draw_cluster(
    table: Table,
    target: Target,
    state: State,
    scratch: Scratch,
    own: int,
    level: int,
    home: int,
    alertness: float,
    rng: np.random.Generator,
) -> int:
    k, size = state.k[0], state.size
    by_count, by_size = target.prior_by_count, target.prior_by_size
    leaving = by_size[size[own] - 1] - by_size[size[own]] - by_count[k]
    slope = target.power * target.column_weight
    # Staying has gain zero. For a row that is alone, staying is the new cluster.
    chosen, best = own, _noise(alertness if own == home else 1.0, rng)
    for slot in range(k + (level == SAME and has_room(target, state))):
        if slot == own:
            continue
        side = np.int64(slot == k)
        joining = by_size[size[slot] + 1] - by_size[size[slot]] + by_count[k + level - SAME + side]
        start = target.power * (leaving + joining) + _noise(alertness if slot == home else 1.0, rng)
        if not state.rate_is_current[level + side, slot]:
            _fill_rate(target, state, slot, level + side)
        rate, line, factor = state.rate[level + side, slot], scratch.line[side], state.work[0]
        bound, done = scratch.bound[slot], scratch.done[slot]
        while done < len(table.chunks) and start + slope * bound > best:
            first, end = table.chunks[done, 0], table.chunks[done, 1]
            for j in range(first, end):
                factor[j] = line[-1, j]
            for u in range(len(rate)):
                for j in range(first, end):
                    factor[j] += line[u, j] * rate[u, j]
            product = 1.0
            for j in range(first, end):
                product *= factor[j]
            bound += table.multiplicity[first] * math.log(product) - scratch.ceiling[side, done]
            done += 1
        scratch.bound[slot], scratch.done[slot] = bound, done
        if start + slope * bound > best:
            chosen, best = slot, start + slope * bound
    return chosen


@inlined
def _noise(weight: float, rng: np.random.Generator) -> float:
    """Gumbel noise, plus the log of a weight."""
    return -math.log(-math.log(rng.random()) / weight)


@part
def _fill_bounds(table: Table, state: State, scratch: Scratch, row: int, level: int) -> None:
    """Write each column's factor as a line in the receiving cluster's rates, and bound it."""
    m, k = len(table.multiplicity), state.k[0]
    for entry in entries_of(table, row):
        scratch.cells[entry] = 1
    minor, missing, most = scratch.cells[:m], scratch.cells[m:], state.work[0]
    for side in range(1 + (level == SAME)):
        status, intercept = state.status[level + side], scratch.line[side, -1]
        shared = status[-1]
        for j in range(m):
            intercept[j] = most[j] = shared[j]
        for u in range(len(status) - 1):
            probability, slope = status[u], scratch.line[side, u]
            if_minor, if_consensus = scratch.removal[side, u, 0], scratch.removal[side, u, 1]
            for j in range(m):
                consensus = 1 - minor[j] - missing[j]
                removal = minor[j] * if_minor[j] + consensus * if_consensus[j] + missing[j]
                slope[j] = probability[j] * removal
            for j in range(m):
                most[j] += slope[j]
                intercept[j] += slope[j] * (1 - minor[j])
                slope[j] *= 2 * minor[j] + missing[j] - 1
        bound = state.log_likelihood[level + side] - state.log_likelihood[SAME]
        for chunk in range(len(table.chunks)):
            first, end = table.chunks[chunk, 0], table.chunks[chunk, 1]
            product = 1.0
            for j in range(first, end):
                product *= most[j]
            scratch.ceiling[side, chunk] = table.multiplicity[first] * math.log(product)
            bound += scratch.ceiling[side, chunk]
        scratch.bound[side * k : k + side] = bound
    scratch.done[: k + 1] = 0
    scratch.cells[:] = 0


@part
def _fill_removal(target: Target, state: State, scratch: Scratch, slot: int, level: int) -> None:
    """The factors by which the cluster's evidence grows when it loses a minor or consensus cell."""
    m, size = state.scale.shape[2], float(state.size[slot])
    minor, missing = state.counts[slot, :m], state.counts[slot, m:]
    mixture, weight = state.work[0], state.work[1]
    for side in range(1 + (level == SAME)):
        for u in range(len(target.bounds) - 1):
            if_minor, if_consensus = scratch.removal[side, u, 0], scratch.removal[side, u, 1]
            mixture[:], if_minor[:], if_consensus[:] = 0, 0, 0
            for p in range(target.bounds[u], target.bounds[u + 1]):
                omega, share = state.omega[level + side, p], state.share[slot, p]
                a, b = target.beta[p, 0], target.beta[p, 1]
                for j in range(m):
                    mixture[j] += omega[j] * share[j]
                    weight[j] = omega[j] * share[j] * (a[j] + b[j] + (size - 1 - missing[j]))
                for j in range(m):
                    if_minor[j] += weight[j] / (a[j] + max(minor[j] - 1.0, 0.0))
                    if_consensus[j] += weight[j] / (
                        b[j] + max(size - 1 - missing[j] - minor[j], 0.0)
                    )
            for j in range(m):
                if_minor[j] /= mixture[j]
                if_consensus[j] /= mixture[j]


@part
def _fill_rate(target: Target, state: State, slot: int, level: int) -> None:
    m, size = state.scale.shape[2], float(state.size[slot])
    minor, missing, mixture = state.counts[slot, :m], state.counts[slot, m:], state.work[0]
    for u in range(len(target.bounds) - 1):
        rate = state.rate[level, slot, u]
        mixture[:], rate[:] = 0, 0
        for p in range(target.bounds[u], target.bounds[u + 1]):
            omega, share = state.omega[level, p], state.share[slot, p]
            a, b = target.beta[p, 0], target.beta[p, 1]
            for j in range(m):
                weight = omega[j] * share[j]
                mixture[j] += weight
                rate[j] += weight * (a[j] + minor[j]) / (a[j] + b[j] + (size - missing[j]))
        for j in range(m):
            rate[j] /= mixture[j]
    state.rate_is_current[level, slot] = True
