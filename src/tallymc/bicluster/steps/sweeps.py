"""The kernels' entry point: sweeps of all moves, recorded as draws."""

import numpy as np

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.steps.blocks import block_move
from tallymc.bicluster.steps.gibbs import gibbs_moves
from tallymc.bicluster.steps.layout import SAME, Plan, Scratch, State, Table, Target
from tallymc.bicluster.steps.merge_split import pair_move
from tallymc.bicluster.steps.transfer import load, must_halt
from tallymc.sampling.compiled import kernel

# Free slots that each draw starts with, unless the rows could not fill them.
MARGIN = 8


@kernel
def run_sweeps(
    table: Table,
    target: Target,
    plan: Plan,
    state: State,
    scratch: Scratch,
    thin: int,
    rng: np.random.Generator,
    stop: IntArray,
    promising: BoolArray,
    partitions: IntArray,
    log_terms: FloatArray,
    tallies: IntArray,
) -> int:
    """Make `thin` sweeps for each draw, and return the number of draws made.

    That is fewer than asked for once `stop[0]` is set, or when the state needs more slots.

    Parameters
    ----------
    promising : (node,) is set for each block that comes near being accepted.
    partitions : (draw, row) receives the labels, numbered in order of appearance.
    log_terms : (draw, 2) receives the log prior, and the log likelihood before its weight.
    tallies : (draw, move, 2) receives the numbers of moves tried and accepted.
    """
    n, room = len(state.labels), len(state.size) - 3
    if state.k[0] == 0:
        load(table, target, state)
    for draw in range(len(partitions)):
        if room < min(n, state.k[0] + MARGIN):
            return draw
        state.changed[0] = False
        for _ in range(thin):
            for _ in range(plan.n_pairs):
                if not must_halt(plan, state, stop):
                    pair_move(table, target, plan, state, scratch, rng)
            for _ in range(plan.n_blocks):
                if not must_halt(plan, state, stop):
                    block_move(table, target, plan, state, scratch, rng, promising)
            gibbs_moves(table, target, plan, state, scratch, rng, stop)
            if stop[0]:
                return draw

        number, k, log_prior = scratch.done, 0, 0.0
        number[:] = -1
        for row in range(n):
            cluster = state.labels[row]
            if number[cluster] < 0:
                number[cluster] = k
                k += 1
                log_prior += target.prior_by_size[state.size[cluster]]
            partitions[draw, row] = number[cluster]
        log_terms[draw, 0] = log_prior + target.prior_by_count[k]
        log_terms[draw, 1] = state.log_likelihood[SAME]
        for move in range(len(state.tally)):
            for outcome in range(2):
                tallies[draw, move, outcome] = state.tally[move, outcome]
                state.tally[move, outcome] = 0
    return len(partitions)
