"""What a sweep tries: the order of its Gibbs moves, and the rows that may move as blocks."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tallymc.arrays import IntArray
from tallymc.bicluster.kernels.layout import Plan
from tallymc.bicluster.sampler.trees import Tree

# Gibbs moves can shift a few rows one by one, so larger nodes are tried up to this much more often.
MOST_REPEATS = 4
MOST_COMPARED = 8


def plan_sweep(trees: list[Tree], pattern: IntArray) -> Plan:
    """A Gibbs move for every row, and enough pair and block moves to cost about as much."""
    orders = np.array([tree.order for tree in trees], np.int32)
    spans = [tree.spans for tree in trees]
    spans[0] = np.concatenate([spans[0], _runs(pattern[orders[0]])])
    nodes = _distinct_nodes(orders, spans)
    sizes = nodes[:, 2] - nodes[:, 1]
    n_blocks = int(np.clip((pattern.max() + 1) // 5, 4, 300))
    return Plan(
        rows=orders[0],
        n_pairs=max(n_blocks // 16, 2),
        n_blocks=n_blocks,
        until_change=False,
        orders=orders,
        nodes=nodes.repeat(np.minimum(np.log2(sizes).astype(int), MOST_REPEATS), axis=0),
    )


def with_differences(plan: Plan, partitions: Sequence[IntArray]) -> Plan:
    """The plan with further nodes: the clusters of these partitions, and the parts they differ by.

    A chain that is stuck is then offered the very blocks that separate it from the others. It still
    takes or leaves them by the posterior alone.
    """
    orders, spans = [], []
    for first, second in combinations(partitions[:MOST_COMPARED], 2):
        for outer, inner in ((first, second), (second, first)):
            outer, inner = outer[plan.rows].astype(int), inner[plan.rows]
            place = np.lexsort((inner, outer))
            cell = outer * len(outer) + inner
            orders.append(plan.rows[place])
            spans.append(np.concatenate([_runs(outer[place]), _runs(cell[place])]))
    if not orders:
        return plan
    nodes = _distinct_nodes(np.array(orders), spans) + np.array([len(plan.orders), 0, 0])
    # The new nodes get about a third of the proposals.
    repeats = max(len(plan.nodes) // (2 * max(len(nodes), 1)), 1)
    return plan._replace(
        orders=np.concatenate([plan.orders, orders]),
        nodes=np.concatenate([plan.nodes, nodes.repeat(repeats, axis=0)]),
    )


def _runs(values: IntArray) -> IntArray:
    """(run, 2) the spans of equal neighbours."""
    edges = np.flatnonzero(np.diff(values, prepend=-1, append=-1))
    return np.column_stack([edges[:-1], edges[1:]])


def _distinct_nodes(orders: IntArray, spans: list[IntArray]) -> IntArray:
    """(node, 3) order and span of each distinct set of two or more rows."""
    nodes = np.concatenate([np.insert(part, 0, tree, axis=1) for tree, part in enumerate(spans)])
    nodes = nodes[nodes[:, 2] - nodes[:, 1] > 1]
    # A set is known by the sum of random numbers given to its rows.
    keys: np.ndarray = np.random.default_rng(0).integers(0, 2**63, len(orders[0]), dtype=np.uint64)
    sums = np.pad(keys[orders].cumsum(axis=1), ((0, 0), (1, 0)))
    tree, first, end = nodes.T
    return nodes[np.unique(sums[tree, end] - sums[tree, first], return_index=True)[1]]
