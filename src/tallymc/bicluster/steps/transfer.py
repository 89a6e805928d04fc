"""The one change that every move makes: rows cross between two clusters.

A move lists the rows in `state.moving`, calls `propose`, weighs it with `gain`, and may `accept`.
"""

import math

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.steps.layout import NEW_A, NEW_B, SAME, Plan, State, Table, Target
from tallymc.sampling.compiled import exp, inlined, log, part, pasted

PROPOSED = 3
# With one cluster a default omega is zero. This floor keeps every mixture's logarithm finite.
LEAST_OMEGA = 1e-100


@part
def copy(source: FloatArray, target: FloatArray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@part
def below(limit: int, rng: np.random.Generator) -> int:
    """A uniform integer from 0 to limit - 1."""
    return int(rng.random() * limit)


@pasted
def load(table: Table, target: Target, state: State) -> None:
    """Compute the statistics of `state.labels`, in freshly allocated arrays."""
    for row in range(len(state.labels)):
        cluster = state.labels[row]
        state.k[0] = max(state.k[0], cluster + 1)
        state.size[cluster] += 1
        counts = state.counts[cluster]
        for entry in entries_of(table, row):
            counts[entry] += 1
    for slot in range(state.k[0]):
        _describe(target, state, slot)
    _sum_over_clusters(table, target, state)


@pasted
def entries_of(table: Table, row: int) -> IntArray:
    pattern = table.pattern[row]
    return table.entries[table.starts[pattern] : table.starts[pattern + 1]]


@inlined
def has_room(target: Target, state: State) -> bool:
    """Whether the arrays and the prior both allow another cluster."""
    k = state.k[0]
    return (
        k < len(state.size) - 3
        and k < len(state.labels)
        and target.prior_by_count[k + 1] > -math.inf
    )


@pasted
def must_halt(plan: Plan, state: State, stop: IntArray) -> bool:
    return stop[0] != 0 or (plan.until_change and state.changed[0])


@part
def propose(table: Table, state: State, a: int, b: int, n_moving: int) -> None:
    """Count clusters a and b as they would be if each moving row went to the other one."""
    source, destination = state.counts[NEW_A], state.counts[NEW_B]
    destination[:] = 0
    net = 0
    for row in state.moving[:n_moving]:
        direction = 1 if state.labels[row] == a else -1
        net += direction
        for entry in entries_of(table, row):
            destination[entry] += direction
    in_a, in_b = state.counts[a], state.counts[b]
    for j in range(len(source)):
        source[j] = in_a[j] - destination[j]
        destination[j] += in_b[j]
    state.size[NEW_A], state.size[NEW_B] = state.size[a] - net, state.size[b] + net


@pasted
def describe_proposal(target: Target, state: State) -> None:
    _describe(target, state, NEW_A)
    _describe(target, state, NEW_B)


@part
def gain(table: Table, target: Target, state: State, a: int, b: int) -> float:
    """The proposal's exact change in the log target. b may be the empty slot."""
    k, size = state.k[0], state.size
    change = (size[b] == 0) - (size[NEW_A] == 0)
    log_prior = target.prior_by_count[k + change] - target.prior_by_count[k]
    log_prior += target.prior_by_size[size[NEW_A]] - target.prior_by_size[size[a]]
    log_prior += target.prior_by_size[size[NEW_B]] - target.prior_by_size[size[b]]
    describe_proposal(target, state)
    level = SAME + change
    for u in range(len(target.bounds)):
        copy(state.log_joint[level, u], state.log_joint[PROPOSED, u])
    _exchange(target, state, level, a, b, state.log_joint[PROPOSED])
    log_likelihood = _normalise(table, state, PROPOSED) - state.log_likelihood[SAME]
    return target.power * (log_prior + target.column_weight * log_likelihood)


@part
def accept(table: Table, target: Target, state: State, a: int, b: int, n_moving: int) -> None:
    """Make the proposal the current partition. It must have been described, as `gain` does."""
    opens, closes = state.size[b] == 0, state.size[NEW_A] == 0
    if not (opens or closes):
        for level in range(3):
            _exchange(target, state, level, a, b, state.log_joint[level])
            state.log_likelihood[level] = _normalise(table, state, level)
    for row in state.moving[:n_moving]:
        state.labels[row] = a + b - state.labels[row]
    _copy_slot(state, NEW_A, a)
    _copy_slot(state, NEW_B, b)
    state.changed[0] = True
    state.k[0] += opens - closes
    if closes:
        last = state.k[0]
        _copy_slot(state, last, a)
        for row in range(len(state.labels)):
            if state.labels[row] == last:
                state.labels[row] = a
    if opens or closes:
        _sum_over_clusters(table, target, state)


@part
def _sum_over_clusters(table: Table, target: Target, state: State) -> None:
    """Rebuild all that depends on k."""
    k = state.k[0]
    state.size[k] = 0
    state.counts[k][:] = 0
    for u in range(state.scale.shape[1]):
        state.scale[k, u][:] = 0
    for p in range(state.share.shape[1]):
        state.share[k, p][:] = 1
    for level in range(3):
        state.rate_is_current[level][:] = False
        per_k = 1 / max(k + level - SAME, 1)
        for p in range(len(target.omega)):
            omega, fixed, slope = state.omega[level, p], target.omega[p, 0], target.omega[p, 1]
            for j in range(len(omega)):
                omega[j] = max(fixed[j] + slope[j] * per_k, LEAST_OMEGA)
        for u in range(len(target.bounds)):
            copy(target.log_base[u], state.log_joint[level, u])
        for slot in range(k):
            _add_cluster(target, state, level, slot, 1.0, state.log_joint[level])
        state.log_likelihood[level] = _normalise(table, state, level)


@part
def _describe(target: Target, state: State, slot: int) -> None:
    """The slot's beta-binomial marginals, from its counts."""
    m, size = state.scale.shape[2], state.size[slot]
    minor, missing = state.counts[slot, :m], state.counts[slot, m:]
    shapes, known = target.shapes, target.log_rising
    for u in range(len(target.bounds) - 1):
        scale = state.scale[slot, u]
        scale[:] = -math.inf
        for p in range(target.bounds[u], target.bounds[u + 1]):
            marginal, index = state.share[slot, p], target.shape_index[p]
            a, b, both = index[0], index[1], index[2]
            if size < known.shape[1]:
                # Unsigned indices spare each look-up a test for negative ones.
                for j in range(m):
                    seen = size - missing[j]
                    marginal[j] = (
                        known[a[j], np.uint32(minor[j])]
                        + known[b[j], np.uint32(seen - minor[j])]
                        - known[both[j], np.uint32(seen)]
                    )
            else:
                for j in range(m):
                    seen = size - missing[j]
                    marginal[j] = (
                        _log_rising(shapes[a[j]], minor[j])
                        + _log_rising(shapes[b[j]], seen - minor[j])
                        - _log_rising(shapes[both[j]], seen)
                    )
            for j in range(m):
                scale[j] = marginal[j] if marginal[j] > scale[j] else scale[j]
        if target.bounds[u + 1] - target.bounds[u] == 1:
            state.share[slot, target.bounds[u]][:] = 1
            continue
        for p in range(target.bounds[u], target.bounds[u + 1]):
            share = state.share[slot, p]
            for j in range(m):
                share[j] = exp(share[j] - scale[j])


@inlined
def _log_rising(shape: float, count: int) -> float:
    return math.lgamma(shape + count) - math.lgamma(shape)


@pasted
def _exchange(target: Target, state: State, level: int, a: int, b: int, total: FloatArray) -> None:
    for slot, sign in ((a, -1.0), (b, -1.0), (NEW_A, 1.0), (NEW_B, 1.0)):
        if state.size[slot] > 0:
            _add_cluster(target, state, level, slot, sign, total)


@part
def _add_cluster(
    target: Target, state: State, level: int, slot: int, sign: float, total: FloatArray
) -> None:
    """Add the log of the slot's evidence under each status to `total`, or subtract it."""
    mixture = state.work[0]
    for u in range(len(target.bounds) - 1):
        out, scale = total[u], state.scale[slot, u]
        for j in range(len(out)):
            out[j] += sign * scale[j]
        if target.bounds[u + 1] - target.bounds[u] > 1:
            mixture[:] = 0
            for p in range(target.bounds[u], target.bounds[u + 1]):
                omega, share = state.omega[level, p], state.share[slot, p]
                for j in range(len(out)):
                    mixture[j] += omega[j] * share[j]
            for j in range(len(out)):
                out[j] += sign * log(mixture[j])


@part
def _normalise(table: Table, state: State, level: int) -> float:
    """Turn the level's log joint into status probabilities, and return its log likelihood."""
    m, top, total = len(table.multiplicity), state.work[0], state.work[1]
    top[:], total[:] = -math.inf, 0
    for u in range(state.status.shape[1]):
        log_joint = state.log_joint[level, u]
        for j in range(m):
            top[j] = log_joint[j] if log_joint[j] > top[j] else top[j]
    for u in range(state.status.shape[1]):
        log_joint, status = state.log_joint[level, u], state.status[level, u]
        for j in range(m):
            # Negligible statuses are held at 1e-87, since subnormal numbers are very slow.
            excess = log_joint[j] - top[j]
            status[j] = exp(excess if excess > -200.0 else -200.0)
            total[j] += status[j]
    log_likelihood = 0.0
    for j in range(m):
        log_likelihood += table.multiplicity[j] * (top[j] + log(total[j]))
    for u in range(state.status.shape[1] if level != PROPOSED else 0):
        status = state.status[level, u]
        for j in range(m):
            status[j] /= total[j]
    return log_likelihood


@part
def _copy_slot(state: State, source: int, slot: int) -> None:
    state.size[slot] = state.size[source]
    copy(state.counts[source], state.counts[slot])
    for u in range(state.scale.shape[1]):
        copy(state.scale[source, u], state.scale[slot, u])
    for p in range(state.share.shape[1]):
        copy(state.share[source, p], state.share[slot, p])
    for level in range(3):
        state.rate_is_current[level, slot] = False
