"""What a sweep tries, and how a warm-up turns that effort to where the posterior has doubt.

A plan only chooses among exact moves, so a poor one can slow a chain but cannot bias it.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.steps.layout import Plan
from tallymc.bicluster.steps.trees import Tree

# Gibbs moves can shift a few rows one by one, so larger nodes are tried up to this much more often.
MOST_NODE_WEIGHT = 4
MOST_COMPARED = 8
MOST_TRIES_OF_A_NODE = 1.0  # a sweep
# A row that is away from its companion a share p of the time needs an alertness well above p.
ALERTNESS_OVER_ABSENCE = 10
LEAST_ALERTNESS = 1 / 50
LEAST_EXPLORATION = 1 / 12


class Blocks(NamedTuple):
    """Sets of rows, as in `Plan`, and how often a sweep tries each."""

    orders: IntArray
    nodes: IntArray
    tries: FloatArray


def first_plan(trees: list[Tree], pattern: IntArray) -> Plan:
    """A Gibbs move for every row, and enough pair and block moves to cost about as much."""
    orders = np.array([tree.order for tree in trees], np.int32)
    spans = [tree.spans for tree in trees]
    spans[0] = np.concatenate([spans[0], _runs(pattern[orders[0]])])
    nodes = _distinct(orders, _as_nodes(spans))
    weight = np.minimum(np.log2(nodes[:, 2] - nodes[:, 1]).astype(int), MOST_NODE_WEIGHT)
    n_blocks = int(np.clip((pattern.max() + 1) // 5, 4, 300))
    return Plan(
        rows=orders[0],
        companion=np.arange(len(pattern)),
        alertness=np.ones(len(pattern)),
        # A pair move's cost grows with the rows, so their number must not.
        n_pairs=int(np.clip(n_blocks // 16, 2, 6)),
        n_blocks=n_blocks,
        until_change=False,
        orders=orders,
        nodes=nodes,
        node_cdf=weight.cumsum() / weight.sum(),
    )


def with_differences(plan: Plan, partitions: Sequence[IntArray]) -> Plan:
    """The plan with further blocks: these partitions' clusters, and the parts they differ by.

    A chain that is stuck is then offered the very blocks that separate it from the others. It still
    takes or leaves them by the posterior alone.
    """
    return _with_blocks(plan, [_blocks_of(plan), _differences(plan, partitions)])


def tuned(
    first: Plan,
    last: Plan,
    promising: BoolArray,
    partitions: IntArray,
    rivals: Sequence[IntArray],
    *,
    exploring: bool,
) -> Plan:
    """The plan that suits what a stage of warm-up saw.

    Parameters
    ----------
    last : the stage's plan.
    promising : (node,) its blocks that came near being accepted.
    partitions : (draw, row) the stage's draws.
    rivals : partitions whose differences become blocks.
    exploring : whether to go on trying all other blocks and pairs at the full rate.
    """
    companion, alertness = _companions(partitions, first.rows)
    share = 1.0 if exploring else max(float(alertness.mean()), LEAST_EXPLORATION)
    untested = _blocks_of(first), _differences(first, rivals)
    blocks = [part._replace(tries=share * part.tries) for part in untested]
    blocks.append(_favoured(last.orders, last.nodes[promising], first.n_blocks))
    return _with_blocks(first, blocks)._replace(
        companion=companion, alertness=alertness, n_pairs=math.ceil(share * first.n_pairs)
    )


def _companions(partitions: IntArray, rows: IntArray) -> tuple[IntArray, FloatArray]:
    """For each row, another that it was seldom apart from, and the alertness that suits this."""
    order = rows[np.lexsort(partitions[:, rows])]
    place = order.argsort()
    neighbours = np.array([np.roll(order, step)[place] for step in (1, -1)])
    absence = np.array([(partitions != partitions[:, row]).mean(axis=0) for row in neighbours])
    # A few draws cannot show that an absence is rare.
    least = min(max(LEAST_ALERTNESS, 2 / len(partitions)), 1)
    alertness = np.clip(ALERTNESS_OVER_ABSENCE * absence.min(axis=0), least, 1)
    return absence.argmin(axis=0).choose(neighbours).astype(int), alertness


def _blocks_of(plan: Plan) -> Blocks:
    return Blocks(plan.orders, plan.nodes, plan.n_blocks * np.diff(plan.node_cdf, prepend=0))


def _differences(first: Plan, partitions: Sequence[IntArray]) -> Blocks:
    orders, spans = [], []
    compared = [labels[first.rows].astype(int) for labels in partitions[:MOST_COMPARED]]
    for outer, inner in product(compared, repeat=2):
        place = np.lexsort((inner, outer))
        cell = outer * len(outer) + inner
        orders.append(first.rows[place])
        spans.append(np.concatenate([_runs(outer[place]), _runs(cell[place])]))
    return _favoured(np.array(orders), _as_nodes(spans), first.n_blocks / 2)


def _favoured(orders: IntArray, nodes: IntArray, most_tries: float) -> Blocks:
    """The distinct ones of these nodes, which share up to this many tries."""
    nodes = _distinct(orders, nodes)
    used, nodes[:, 0] = np.unique(nodes[:, 0], return_inverse=True)
    tries = min(MOST_TRIES_OF_A_NODE, most_tries / max(len(nodes), 1))
    return Blocks(orders[used], nodes, np.full(len(nodes), tries))


def _with_blocks(plan: Plan, parts: Sequence[Blocks]) -> Plan:
    offsets = np.cumsum([0] + [len(part.orders) for part in parts[:-1]])
    nodes = [part.nodes + np.array([at, 0, 0]) for part, at in zip(parts, offsets, strict=True)]
    tries = np.concatenate([part.tries for part in parts]).cumsum()
    return plan._replace(
        n_blocks=math.ceil(tries[-1]),
        orders=np.concatenate([part.orders for part in parts]),
        nodes=np.concatenate(nodes),
        node_cdf=tries / tries[-1],
    )


def _runs(values: IntArray) -> IntArray:
    """(run, 2) the spans of equal neighbours."""
    edges = np.flatnonzero(np.diff(values, prepend=-1, append=-1))
    return np.column_stack([edges[:-1], edges[1:]])


def _as_nodes(spans: list[IntArray]) -> IntArray:
    """(node, 3) the order and span of each set of two or more rows, from each order's spans."""
    nodes = np.concatenate([np.insert(part, 0, order, axis=1) for order, part in enumerate(spans)])
    return nodes[nodes[:, 2] - nodes[:, 1] > 1]


def _distinct(orders: IntArray, nodes: IntArray) -> IntArray:
    # A set is known by the sum of random numbers given to its rows.
    keys: np.ndarray = np.random.default_rng(0).integers(0, 2**63, len(orders[0]), dtype=np.uint64)
    sums = np.pad(keys[orders].cumsum(axis=1), ((0, 0), (1, 0)))
    order, first, end = nodes.T
    return nodes[np.unique(sums[order, end] - sums[order, first], return_index=True)[1]]
