"""Block moves: similar rows, which hold each other in place under Gibbs moves, leave together.

A block is those rows of a tree's node that share a cluster with one of them. It may go to a new
cluster, or to any that has no row of the node, so the same node and row can always bring it back.
"""

import math

import numpy as np

from tallymc.arrays import BoolArray
from tallymc.bicluster.steps.layout import (
    BLOCK,
    NEW_A,
    NEW_B,
    Plan,
    Scratch,
    State,
    Table,
    Target,
)
from tallymc.bicluster.steps.transfer import accept, below, gain, has_room, propose
from tallymc.sampling.compiled import part, pasted

# The r-th nearest cluster is proposed with weight 1 / r ** 2, and a new one with this.
NEW_WEIGHT = 0.25
# A node is promising once a move of it has had this log chance of acceptance.
PROMISE = -6.0


@pasted
def block_move(
    table: Table,
    target: Target,
    plan: Plan,
    state: State,
    scratch: Scratch,
    rng: np.random.Generator,
    promising: BoolArray,
) -> None:
    picked = np.searchsorted(plan.node_cdf, rng.random())
    node = plan.nodes[picked]
    rows = plan.orders[node[0], node[1] : node[2]]
    own, k = np.int64(state.labels[rows[below(len(rows), rng)]]), state.k[0]
    state.tally[BLOCK, 0] += 1
    weight, n_moving = scratch.weight, 0
    weight[:k] = 1
    for row in rows:
        weight[state.labels[row]] = 0
        if state.labels[row] == own:
            state.moving[n_moving] = row
            n_moving += 1
    whole = n_moving == state.size[own]
    weight[own] = not whole

    propose(table, state, own, k, n_moving)
    _weigh_by_nearness(table, state, scratch, own)
    weight[k] = NEW_WEIGHT if whole or has_room(target, state) else 0
    home = k if whole else own
    back, weight[home] = weight[home], 0
    total = 0.0
    for slot in range(k + 1):
        total += weight[slot]
    if total == 0:
        return
    chosen, left = -1, rng.random() * total
    for slot in range(k + 1):
        if weight[slot] > 0 and left >= 0:
            chosen, left = slot, left - weight[slot]
    log_ratio = math.log(back / (total - weight[chosen] + back) * total / weight[chosen])

    block, joined = state.counts[NEW_B], state.counts[chosen]
    for j in range(len(block)):
        block[j] += joined[j]
    state.size[NEW_B] += state.size[chosen]
    log_ratio += gain(table, target, state, own, chosen)
    promising[picked] |= log_ratio > PROMISE
    if math.log(rng.random()) < log_ratio:
        state.tally[BLOCK, 1] += 1
        accept(table, target, state, own, chosen, n_moving)


@part
def _weigh_by_nearness(table: Table, state: State, scratch: Scratch, own: int) -> None:
    """Weigh the open clusters by how near their means are to the block's, the block left out."""
    m, k = len(table.multiplicity), state.k[0]
    mean, importance, distance = state.work[0], state.work[1], scratch.bound
    minor, missing, size = state.counts[NEW_B, :m], state.counts[NEW_B, m:], state.size[NEW_B]
    for j in range(m):
        seen = float(size) - missing[j]
        mean[j], importance[j] = minor[j] / max(seen, 1.0), seen * table.multiplicity[j]
    for cluster in range(k):
        if scratch.weight[cluster] > 0:
            slot = NEW_A if cluster == own else cluster
            minor, missing, size = state.counts[slot, :m], state.counts[slot, m:], state.size[slot]
            squares, compared = 0.0, 0.0
            for j in range(m):
                seen = float(size) - missing[j]
                counted = importance[j] if seen > 0 else 0.0
                squares += counted * (mean[j] - minor[j] / max(seen, 1.0)) ** 2
                compared += counted
            distance[cluster] = squares / max(compared, 1.0)
    for cluster in range(k):
        if scratch.weight[cluster] > 0:
            rank = 1
            for other in range(k):
                rank += scratch.weight[other] > 0 and distance[other] < distance[cluster]
            scratch.weight[cluster] = 1 / rank**2
