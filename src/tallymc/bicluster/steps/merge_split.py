"""Moves on the clusters of two anchor rows: split one, merge two, or share out two anew."""

import math

import numpy as np

from tallymc.bicluster.steps.layout import (
    MERGE,
    REALLOCATE,
    SPLIT,
    Plan,
    Scratch,
    State,
    Table,
    Target,
)
from tallymc.bicluster.steps.transfer import accept, below, entries_of, gain, has_room, propose
from tallymc.sampling.compiled import log, part, pasted

# Of anchors in different clusters; the other pairs are reallocated.
MERGE_SHARE = 0.75


@pasted
def pair_move(
    table: Table,
    target: Target,
    plan: Plan,
    state: State,
    scratch: Scratch,
    rng: np.random.Generator,
) -> None:
    n = len(state.labels)
    # The anchors are leaves of one tree, a log-uniform distance apart: mostly alike, at any scale.
    order, place = plan.orders[below(len(plan.orders), rng)], below(n, rng)
    first, second = order[place], order[(place + int(float(n) ** rng.random())) % n]
    a, b = np.int64(state.labels[first]), np.int64(state.labels[second])
    move = SPLIT if a == b else MERGE if rng.random() < MERGE_SHARE else REALLOCATE
    state.tally[move, 0] += 1
    if move == SPLIT:
        if not has_room(target, state):
            return
        b = state.k[0]

    # The two clusters' rows in random order, after the anchors.
    members, n_members = scratch.members, 2
    members[0], members[1] = first, second
    for row in range(n):
        if (state.labels[row] == a or state.labels[row] == b) and row != first and row != second:
            other = 2 + below(n_members - 1, rng)
            members[n_members] = members[other]
            members[other] = row
            n_members += 1

    if move == MERGE:
        n_moving, log_ratio = 0, -math.log(MERGE_SHARE)
        for row in members[:n_members]:
            if state.labels[row] == a:
                state.moving[n_moving] = row
                n_moving += 1
    else:
        log_forward, n_moving = _allocate(table, target, state, scratch, a, b, n_members, True, rng)
        log_ratio = (math.log(MERGE_SHARE) if move == SPLIT else 0.0) - log_forward
        if n_moving == 0:
            return
    propose(table, state, a, b, n_moving)
    log_ratio += gain(table, target, state, a, b) - math.log(rng.random())
    # The way back has probability at most one, so most proposals fail without computing it.
    if move != SPLIT and log_ratio > 0:
        log_ratio += _allocate(table, target, state, scratch, a, b, n_members, False, rng)[0]
    if log_ratio > 0:
        state.tally[move, 1] += 1
        accept(table, target, state, a, b, n_moving)


@part
def _allocate(
    table: Table,
    target: Target,
    state: State,
    scratch: Scratch,
    a: int,
    b: int,
    n_members: int,
    draw: bool,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Give the members to the anchors one by one, at random or else as they lie now.

    Returns the log probability of the allocation, and the number of rows that it moves. Each half
    predicts a row from its counts and one more row like the average member. That is far cheaper
    than the model's own prediction, and the acceptance ratio makes up the difference.
    """
    m = len(table.multiplicity)
    average, weight, minor, seen = state.work[1], state.work[2], state.work[3], state.work[4]
    n_active = 0
    for j in range(m):
        n_minor = state.counts[a, j] + state.counts[b, j]
        n_seen = n_members - state.counts[a, m + j] - state.counts[b, m + j]
        # A column in which fewer than two members differ from the rest cannot group them.
        if 1 < n_minor < n_seen - 1:
            scratch.active[n_active] = j
            average[n_active] = n_minor / n_seen
            weight[n_active] = table.multiplicity[j] * target.column_weight
            n_active += 1
    for half in range(2):
        for j in range(n_active):
            scratch.halves[half, 0, j], scratch.halves[half, 1, j] = average[j], 1 - average[j]
    minor_a, major_a = scratch.halves[0, 0], scratch.halves[0, 1]
    minor_b, major_b = scratch.halves[1, 0], scratch.halves[1, 1]

    log_probability, n_moving, size_b = 0.0, 0, 0
    for place in range(n_members):
        row, half = scratch.members[place], place
        for entry in entries_of(table, row):
            scratch.cells[entry] = 1
        is_minor, is_missing = scratch.cells[:m], scratch.cells[m:]
        for j in range(n_active):
            minor[j], seen[j] = is_minor[scratch.active[j]], 1 - is_missing[scratch.active[j]]
        scratch.cells[:] = 0
        if place >= 2:
            log_odds = math.log(size_b / (place - size_b))
            for j in range(n_active):
                in_a = minor[j] * minor_a[j] + (1 - minor[j]) * major_a[j]
                in_b = minor[j] * minor_b[j] + (1 - minor[j]) * major_b[j]
                ratio = in_b * (minor_a[j] + major_a[j]) / (in_a * (minor_b[j] + major_b[j]))
                log_odds += weight[j] * seen[j] * log(ratio)
            half = rng.logistic() < log_odds if draw else state.labels[row] == b
            against = -log_odds if half else log_odds
            log_probability -= max(against, 0.0) + math.log1p(math.exp(-abs(against)))
        size_b += half
        minor_counts, major_counts = scratch.halves[half, 0], scratch.halves[half, 1]
        for j in range(n_active):
            minor_counts[j] += minor[j]
            major_counts[j] += seen[j] - minor[j]
        if draw and state.labels[row] != (b if half else a):
            state.moving[n_moving] = row
            n_moving += 1
    return log_probability, n_moving
