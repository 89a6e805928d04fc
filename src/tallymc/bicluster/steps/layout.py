"""The arrays that the kernels read and write.

Columns here are the distinct 0/1 columns, each with a multiplicity. A cell is "minor" where it
differs from its column's consensus. "Status" means those that depend on the partition; the shared
ones are summed into one further, last entry.
"""

from typing import NamedTuple

import numpy as np

from tallymc.arrays import BoolArray, FloatArray, IntArray

# omega depends on k, so sums over clusters are kept at three levels: for k - 1, k and k + 1.
FEWER, SAME, MORE = 0, 1, 2
# The last two slots hold the clusters as a proposal would leave them.
NEW_A, NEW_B = -2, -1
MOVES = ("gibbs", "split", "merge", "reallocate", "block")
GIBBS, SPLIT, MERGE, REALLOCATE, BLOCK = range(len(MOVES))
STAT_NAMES = tuple(f"{move}_{outcome}" for move in MOVES for outcome in ("tried", "accepted"))
# A product of this many probabilities cannot underflow, so a chunk needs one logarithm.
CHUNK = 32


class Table(NamedTuple):
    """Rows as sparse differences from the consensus."""

    pattern: IntArray  # (row,) equal rows share a pattern
    starts: IntArray  # (pattern + 1,) each pattern's span of `entries`
    entries: IntArray  # j for a minor cell in column j, n_columns + j for a missing one
    multiplicity: FloatArray  # (column,)
    chunks: IntArray  # (chunk, 2) spans of columns of one multiplicity, most variable first


class Target(NamedTuple):
    """The distribution (p(R) p(X | R)) ** power."""

    bounds: IntArray  # (status + 1,) each status's span of properties
    log_base: FloatArray  # (status + 1, column) log gamma; times the evidence, for the shared
    beta: FloatArray  # (property, 2, column) prior counts of minor and of consensus cells
    omega: FloatArray  # (property, 2, column) the fixed part, and the part over k
    shape_index: IntArray  # (property, 3, column) both prior counts and their sum, in `shapes`
    shapes: FloatArray  # (shape,) distinct prior counts
    log_rising: FloatArray  # (shape, count) log rising factorials, as far as memory allows
    prior_by_count: FloatArray
    prior_by_size: FloatArray
    column_weight: float
    power: float


class Plan(NamedTuple):
    """The moves of one sweep. It never depends on the current partition."""

    rows: IntArray  # visited by Gibbs, in this order
    companion: IntArray  # (row,) another row, which is usually in the same cluster
    alertness: FloatArray  # (row,) the chance of a Gibbs draw while the row is with its companion
    n_pairs: int
    n_blocks: int
    until_change: bool  # end the sweep at the first accepted move
    orders: IntArray  # (tree, row) the rows as each tree's leaves
    nodes: IntArray  # (node, 3) a tree, and a span of its leaves
    node_cdf: FloatArray  # (node,) running total of the chances that a block move picks each


class State(NamedTuple):
    """A partition and its statistics. Slots 0 to k - 1 are the clusters, and slot k is empty."""

    labels: IntArray  # (row,)
    k: IntArray  # (1,) zero until the statistics have been computed
    size: IntArray  # (slot,)
    counts: IntArray  # (slot, 2 * column) minor cells, then missing cells
    scale: FloatArray  # (slot, status, column) the largest log marginal among its properties
    share: FloatArray  # (slot, property, column) each marginal over that largest one
    omega: FloatArray  # (level, property, column)
    log_joint: FloatArray  # (level + 1, status + 1, column); the extra level is a proposal's
    status: FloatArray  # like log_joint: posterior probabilities
    log_likelihood: FloatArray  # (level,) before the column weight
    rate: FloatArray  # (level, slot, status, column) chance that one more row is minor
    rate_is_current: BoolArray  # (level, slot)
    moving: IntArray  # (row,) the rows that a proposal moves
    work: FloatArray  # (5, column)
    changed: BoolArray  # (1,) whether a move of this draw has been accepted
    tally: IntArray  # (move, 2) tried and accepted


class Scratch(NamedTuple):
    """Working arrays of single moves. "Side" 0 is joining a cluster, and side 1 opening one."""

    cells: FloatArray  # (2 * column,) one row, laid out like counts; zero between uses
    removal: FloatArray  # (side, status, 2, column) factors that take a minor or consensus cell out
    line: FloatArray  # (side, status + 1, column) a column's factor, as slopes and an intercept
    ceiling: FloatArray  # (side, chunk) upper bounds on the log factor of each chunk
    bound: FloatArray  # (slot,) upper bounds on the log likelihood gain
    done: IntArray  # (slot,) chunks for which the bound has been made exact
    members: IntArray  # (row,)
    active: IntArray  # (column,)
    halves: FloatArray  # (2, 2, column) minor and consensus counts of two growing clusters
    weight: FloatArray  # (slot,)


def allocate(table: Table, target: Target, labels: IntArray, room: int) -> tuple[State, Scratch]:
    """Arrays for a partition that may grow to `room` clusters."""
    n, m, slots = len(labels), len(table.multiplicity), room + 3
    statuses, properties = len(target.bounds) - 1, len(target.beta)
    state = State(
        labels=labels.astype(np.int32),
        k=np.zeros(1, np.int64),
        size=np.zeros(slots, np.int64),
        counts=np.zeros((slots, 2 * m), np.int32),
        scale=np.zeros((slots, statuses, m)),
        share=np.zeros((slots, properties, m)),
        omega=np.zeros((3, properties, m)),
        log_joint=np.zeros((4, statuses + 1, m)),
        status=np.zeros((4, statuses + 1, m)),
        log_likelihood=np.zeros(3),
        rate=np.zeros((3, slots, statuses, m)),
        rate_is_current=np.zeros((3, slots), bool),
        moving=np.zeros(n, np.int32),
        work=np.zeros((5, max(m, CHUNK))),
        changed=np.zeros(1, bool),
        tally=np.zeros((len(MOVES), 2), np.int64),
    )
    scratch = Scratch(
        cells=np.zeros(2 * m),
        removal=np.zeros((2, statuses, 2, m)),
        line=np.zeros((2, statuses + 1, m)),
        ceiling=np.zeros((2, len(table.chunks))),
        bound=np.zeros(slots),
        done=np.zeros(slots, np.int64),
        members=np.zeros(n, np.int32),
        active=np.zeros(m, np.uint32),
        halves=np.zeros((2, 2, m)),
        weight=np.zeros(slots),
    )
    return state, scratch
